# The starter segmenter. Run with --data pointing at a folder that holds IDRiD and HRF.
half_precision: true
segmenter:
  - regions: [MA, HE, EX, SE, artefacts]
    start_from: starter-segmenter  # The shipped one started from a run of starter-lesions.
    sources:
      - {dataset: idrid-segmentation}
      - {dataset: idrid-grading, healthy_only: true}
      - {dataset: hrf, healthy_only: true}
    network: {encoder: mobilenetv2_100.ra_in1k, decoder: light, channels: [96, 96, 64, 32, 24]}
    preprocessing: {size: 1152, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
    patch: 256
    patches_per_epoch: 1600
    patches_per_retake: 2
    on_region: 0.6
    transplants: 0.4
    dice_weight: 0.25
    peak_weight: 0.5
    clean_share: 0.6
    calibrate: true
    validation_share: 0.13
    augmentation:
      {rotation: 180, scale: 0.25, brightness: 0.35, saturation: 0.2, colour: 0.08, optics: 0.45, blemishes: 0.9}
    schedule:
      batch_size: 8
      keep_norms: true
      averaging: 0.995
      validate_every: 16
      stages: [{epochs: 16, learning_rate: 0.0006, backbone_rate: 0.4, weight_decay: 0.02}]

  - regions: [OD, MC]
    sources:
      - {dataset: idrid-segmentation}
      - {dataset: idrid-grading}
    network: {encoder: mobilenetv4_conv_small.e2400_r224_in1k, decoder: light, channels: [64, 64, 48, 24, 16]}
    preprocessing: {size: 448, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
    patches_per_epoch: 1200
    on_region: 1
    dice_weight: 1
    augmentation:
      {rotation: 25, shift: 0.15, scale: 0.25, brightness: 0.5, saturation: 0.5, colour: 0.2,
       optics: 0.55, blemishes: 0.4, camera: 0.08}
    schedule:
      batch_size: 4
      averaging: 0.99
      validate_every: 5
      stages: [{epochs: 5, learning_rate: 0.002, backbone_rate: 0.3, weight_decay: 0.02}]
