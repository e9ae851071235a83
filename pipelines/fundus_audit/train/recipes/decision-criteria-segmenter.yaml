# The six binary U-Nets of "Interpreting Deep Neural Networks in Diabetic Retinopathy Grading".
# These sources are IDRiD's. The paper adds e-ophtha for MA and EX, and PALM for the disc and macula.
segmenter:
  - &lesion
    regions: [MA]
    sources: [{dataset: idrid-segmentation}]
    network: {encoder: mobilenetv1_100, decoder: separable, exclusive: true}
    preprocessing: {size: 1120, crop: none, clahe: true, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
    patch: 224
    label_smoothing: 0.1
    fit_thresholds: false
    augmentation: {rotation: 180, shift: 0.1, scale: 0.1, perspective: 0.1, brightness: 0.2, contrast: 0.2}
    schedule:
      batch_size: 32
      decay: plateau
      plateau_patience: 15
      plateau_factor: 0.8
      stages:
        - {epochs: 50, learning_rate: 0.001, weight_decay: 0.004, backbone_rate: 0}
        - {epochs: 250, learning_rate: 0.0005, weight_decay: 0.0001}
  - {<<: *lesion, regions: [EX]}
  - {<<: *lesion, regions: [HE]}
  - {<<: *lesion, regions: [SE]}
  - &anatomy
    <<: *lesion
    regions: [OD]
    preprocessing: {size: 224, crop: none, clahe: true, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
  - <<: *anatomy
    regions: [MC]
    sources: [{dataset: idrid-grading, split: test}]
    exclude: [{dataset: idrid-segmentation, split: test}]
