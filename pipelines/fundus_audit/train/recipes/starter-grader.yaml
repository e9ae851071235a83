# The first stage of the starter grader, which `fine-tune` then steadies. Run with --data pointing at IDRiD.
half_precision: true
grader:
  sources: [{dataset: idrid-grading}]
  exclude: [{dataset: idrid-segmentation}]
  network: {kind: timm, backbone: mobilenetv3_large_100.ra_in1k, options: {drop_rate: 0.2}}
  head: {kind: ordinal, spread: 0.3}
  preprocessing: {size: 448, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
  monitor: loss  # kappa on 50 photographs is too noisy to choose an epoch by
  augmentation:
    {rotation: 180, shift: 0.03, scale: 0.1, brightness: 0.3, saturation: 0.3, colour: 0.15, blur: 0.5}
  schedule:
    batch_size: 8
    averaging: 0.98
    validate_every: 2
    stages: [{epochs: 16, learning_rate: 0.0004, weight_decay: 0.02}]
