# The starter segmenter. Run with --data pointing at IDRiD.
half_precision: true
segmenter:
  - regions: [MA, HE, EX, SE]
    sources:
      - {dataset: idrid-segmentation}
      - {dataset: idrid-grading, healthy_only: true}
    network: {encoder: mobilenetv2_100.ra_in1k, decoder: light, channels: [96, 96, 64, 32, 24]}
    preprocessing: {size: 1152, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
    patch: 192
    patches_per_epoch: 2400
    on_region: 0.72
    dice_weight: 0.25
    validation_share: 0.13
    augmentation:
      {rotation: 180, scale: 0.3, brightness: 0.45, saturation: 0.6, colour: 0.35, lighting: 0.25,
       flare: 0.06, blur: 1.4, noise: 8}
    schedule:
      batch_size: 10
      averaging: 0.99
      validate_every: 3
      mixed_precision: native
      stages: [{epochs: 27, learning_rate: 0.002, backbone_rate: 0.4, weight_decay: 0.02}]

  # Only the grading set's test split has fovea centres.
  - regions: [OD, MC]
    sources:
      - {dataset: idrid-segmentation}
      - {dataset: idrid-grading, split: test}
    network: {encoder: mobilenetv4_conv_small.e2400_r224_in1k, decoder: light, channels: [64, 64, 48, 24, 16]}
    preprocessing: {size: 448, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
    patches_per_epoch: 240
    on_region: 1
    dice_weight: 1
    augmentation:
      {rotation: 25, shift: 0.12, scale: 0.2, brightness: 0.7, saturation: 1.0, colour: 0.5, lighting: 0.6,
       flare: 0.3, blur: 1.3, noise: 10}
    schedule:
      batch_size: 4
      mixed_precision: native
      averaging: 0.98
      validate_every: 3
      stages: [{epochs: 18, learning_rate: 0.002, backbone_rate: 0.3, weight_decay: 0.02}]
