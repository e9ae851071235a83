# A vessel segmenter, for --dataset drive or any folder with masks/vessels.
segmenter:
  - regions: [vessels]
    network: {encoder: mobilenetv2_100.ra_in1k, decoder: light, channels: [64, 64, 48, 32, 24]}
    preprocessing: {size: 768, flatten: true, mean: [0.502, 0.502, 0.502], std: [0.15, 0.15, 0.15]}
    patch: 128
    patches_per_epoch: 2000
    on_region: 0.3
    dice_weight: 0.25
    augmentation: {rotation: 180, scale: 0.3, brightness: 0.45, saturation: 0.6, colour: 0.35, blur: 1, noise: 8}
    schedule:
      batch_size: 16
      averaging: 0.99
      stages: [{epochs: 20, learning_rate: 0.002, backbone_rate: 0.4, weight_decay: 0.02}]
