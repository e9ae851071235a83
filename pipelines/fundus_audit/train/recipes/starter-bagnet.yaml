# The starter BagNet, slim enough for one core. Run `tune` with --data pointing at IDRiD.
search:
  space: {lambda: [0, 0.03, 0.15], learning_rate: [0.01, 0.03]}
  grace_epochs: 9
grader:
  sources: [{dataset: idrid-grading}]
  exclude: [{dataset: idrid-segmentation}]
  network: {kind: bagnet, width: 0.125, blocks: [1, 1, 1, 1]}
  pretrained: false
  head: {classes: [no DR, DR]}
  preprocessing: {size: 448, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
  monitor: auc
  validation_share: 0.2
  augmentation: {rotation: 180, scale: 0.12, brightness: 0.25, saturation: 0.3, colour: 0.15}
  schedule:
    batch_size: 6
    mixed_precision: native
    validate_every: 9
    stages: [{epochs: 18, learning_rate: 0.01, weight_decay: 0.01}]
