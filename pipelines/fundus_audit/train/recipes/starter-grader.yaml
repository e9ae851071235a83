# The starter grader. Run with --data pointing at IDRiD.
half_precision: true
grader:
  sources: [{dataset: idrid-grading}]
  exclude: [{dataset: idrid-segmentation}]
  network: {kind: timm, backbone: mobilenetv3_large_100.ra_in1k, options: {drop_rate: 0.2}}
  head: {kind: ordinal, spread: 0.3}
  preprocessing: {size: 448, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
  monitor: loss  # kappa on 50 photographs is too noisy to choose an epoch by
  consistency: 0.5
  augmentation:
    {rotation: 180, shift: 0.03, scale: 0.1, brightness: 0.3, saturation: 0.2, colour: 0.08,
     optics: 0.4, blemishes: 0.4, camera: 0.2}
  schedule:
    batch_size: 32
    averaging: 0.99
    validate_every: 10
    stages: [{epochs: 80, learning_rate: 0.0004, weight_decay: 0.05}]
