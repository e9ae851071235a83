# The recipe to start from, after Huang et al. 2023: regression on the grade, with fitted cut points.
grader:
  network: {backbone: resnet50.a1_in1k}
  head: {kind: regression}
  preprocessing: {size: 512}
  fit_cut_points: true
  fuse_eyes: true
  augmentation:
    {rotation: 180, shift: 0.05, scale: 0.15, brightness: 0.25, contrast: 0.2, saturation: 0.15, colour: 0.08}
  schedule:
    batch_size: 16
    averaging: 0.999
    mixed_precision: native
    stages: [{epochs: 25, learning_rate: 0.0003, weight_decay: 0.02}]
