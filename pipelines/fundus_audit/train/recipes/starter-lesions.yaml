# The first stage of the starter's lesion network, with no simulator. Run with --data pointing at IDRiD.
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
