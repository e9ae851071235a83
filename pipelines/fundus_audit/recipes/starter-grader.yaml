# The starter grader. Run with --data pointing at IDRiD.
half_precision: true
grader:
  sources: [{dataset: idrid-grading}]
  exclude: [{dataset: idrid-segmentation}]
  network: {kind: timm, backbone: mobilenetv3_large_100.ra_in1k, options: {drop_rate: 0.2}}
  head: {kind: ordinal, spread: 0.3}
  preprocessing: {size: 448}
  monitor: loss  # kappa on 50 photographs is too noisy to choose an epoch by
  augmentation:
    {rotation: 180, shift: 0.03, scale: 0.1, brightness: 0.35, contrast: 0.25, saturation: 0.3,
     colour: 0.12, gamma: 0.15, blur: 0.6}
  schedule:
    batch_size: 8
    averaging: 0.985
    validate_every: 2
    stages: [{epochs: 22, learning_rate: 0.0005, weight_decay: 0.02}]
