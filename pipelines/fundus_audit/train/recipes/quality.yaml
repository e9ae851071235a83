# A model for --quality-model. Train it with --dataset eyeq or --dataset deepdrid.
grader:
  network: {backbone: efficientnet_b0.ra_in1k}
  head: {kind: binary, label: quality, classes: [gradable, ungradable], positive_from: 2}
  preprocessing: {size: 256}
  monitor: auc
  augmentation: {rotation: 180, scale: 0.05}  # changing the light or focus would change the label
  schedule:
    batch_size: 32
    stages: [{epochs: 10, learning_rate: 0.0005, weight_decay: 0.02}]
