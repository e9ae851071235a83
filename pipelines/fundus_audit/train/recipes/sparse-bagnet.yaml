# The model of "An Inherently Interpretable AI Model Improves Screening Speed and Accuracy".
# For five grades: --set 'head={}'.
search:
  space: {lambda: [0, 0.03, 0.07, 0.14, 0.3], learning_rate: [0.001, 0.003]}
grader:
  network: {kind: bagnet}
  evidence_penalty: 0.07  # 1e-5 on the paper's scale, which sums over 60 x 60 cells and 2 classes
  head: {classes: [no DR, DR]}
  preprocessing: {size: 512}
  monitor: accuracy
  validation_share: 0.12
  # The paper names these changes, but not their sizes.
  augmentation: {rotation: 180, shift: 0.1, scale: 0.15, brightness: 0.2, contrast: 0.2, saturation: 0.1}
  schedule:
    batch_size: 8
    optimiser: sgd
    cosine_floor: 0.1
    stages: [{epochs: 100, learning_rate: 0.001, weight_decay: 0.0005}]
