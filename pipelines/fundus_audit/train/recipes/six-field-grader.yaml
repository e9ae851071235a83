# The grader of "Automatic Detection of Abnormalities and Grading in 6-Field Retinal Images", on raw
# photographs. For its presegmented twin: --set presegmenter=starter-segmenter. The paper gives no schedule.
grader:
  network: {kind: timm, backbone: inception_v3.tv_in1k}
  preprocessing: {size: 598}
  augmentation: {rotation: 180, shift: 0.05, gamma: 0.2}
  schedule:
    batch_size: 16
    stages: [{epochs: 30, learning_rate: 0.0002}]
