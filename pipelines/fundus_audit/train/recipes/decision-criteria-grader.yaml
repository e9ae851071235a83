# The grader of "Interpreting Deep Neural Networks in Diabetic Retinopathy Grading".
grader:
  network: {kind: timm, backbone: mobilenetv1_100, hidden_units: 2048}
  preprocessing: {size: 672, crop: none, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
  monitor: accuracy
  validation_per_class: 10  # the paper uses 10 for EyePACS and 5 for IDRiD
  # The paper names these changes, but not their sizes.
  augmentation: {rotation: 180, brightness: 0.2, contrast: 0.2, saturation: 0.2}
  schedule:
    batch_size: 16
    decay: plateau
    plateau_patience: 20
    plateau_factor: 0.8
    patience: 50
    stages:
      - {epochs: 50, learning_rate: 0.0001, backbone_rate: 0}
      - {epochs: 200, learning_rate: 0.0001}
