# Steady a grader that an audit flagged for the camera. Name it with --set start_from=MODEL.
grader:
  start_from: starter-grader
  monitor: loss
  consistency: 0.5
  augmentation: {rotation: 180, shift: 0.03, scale: 0.1, optics: 0.4, blemishes: 0.4, camera: 0.2}
  schedule:
    batch_size: 16
    averaging: 0.98
    validate_every: 10
    stages: [{epochs: 10, learning_rate: 0.0002, weight_decay: 0.05}]
