# "Comparative Analysis of Normal and Dilated ResNet Models", on ODIR with one class per eye. The paper gives
# no schedule. `tune` trains all ten networks; `train` takes one, as in --set network.dilation=1.
search:
  space:
    network.backbone: [resnet18.tv_in1k, resnet34.tv_in1k, resnet50.tv_in1k, resnet101.tv_in1k, resnet152.tv_in1k]
    network.dilation: [1, 3]
  grace_epochs: 12  # none is stopped early
grader:
  network: {backbone: resnet18.tv_in1k, dilation: 3}
  head:
    label: odir
    classes: [normal, diabetes, glaucoma, cataract, degeneration, hypertension, myopia, other]
  preprocessing: {size: 224}
  monitor: auc
  per_class: 256
  fit_class_offsets: true
  validation_share: 0.12
  augmentation: {rotation: 30, scale: 0.1, brightness: 0.2, contrast: 0.15}
  schedule:
    batch_size: 16
    averaging: 0.995
    mixed_precision: native
    stages: [{epochs: 12, learning_rate: 0.001, backbone_rate: 0.15, weight_decay: 0.02}]
