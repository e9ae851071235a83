# Steady a grader that an audit flagged for the camera. Name it with --set start_from=MODEL.
grader:
  start_from: starter-grader
  monitor: loss
  consistency: 0.25
  transplants: 1
  augmentation:
    {rotation: 180, shift: 0.03, scale: 0.1, brightness: 0.3, saturation: 0.2, colour: 0.08,
     optics: 0.25, blemishes: 0.35, camera: 0.1}
  schedule:
    batch_size: 16
    averaging: 0.99
    validate_every: 20  # Validation photographs are not edited, so they would favour the unsteady early epochs.
    stages: [{epochs: 20, learning_rate: 0.0005, weight_decay: 0.05}]
