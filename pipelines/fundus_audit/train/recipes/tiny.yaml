# A very small BagNet, for trying `train` and `tune` on the built-in sample. It downloads nothing.
search:
  space: {lambda: [0, 0.3], learning_rate: [0.003, 0.01]}
  grace_epochs: 4
grader:
  network: {kind: bagnet, width: 0.125, blocks: [1, 1, 1, 1]}
  pretrained: false
  head: {classes: [no DR, DR]}
  preprocessing: {size: 192, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
  monitor: loss
  per_class: 24
  validation_per_class: 2
  augmentation: {rotation: 180}
  schedule:
    batch_size: 4
    validate_every: 4
    stages: [{epochs: 8, learning_rate: 0.01}]
