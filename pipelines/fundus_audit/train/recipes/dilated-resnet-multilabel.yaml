# The dilated ResNet with a flag for each of ODIR's classes, since one eye can have several diseases.
grader:
  network: {backbone: resnet18.a1_in1k, dilation: 3}
  head: {kind: multilabel, classes: [N, D, G, C, A, H, M, O]}
  preprocessing: {size: 224}
  monitor: macro_f1
  validation_share: 0.12
  augmentation: {rotation: 15, scale: 0.1, brightness: 0.2, contrast: 0.15}
  schedule:
    batch_size: 32
    mixed_precision: native
    stages: [{epochs: 20, learning_rate: 0.001, weight_decay: 0.02}]
