# The U-Net of "Automatic Detection of Abnormalities and Grading in 6-Field Retinal Images".
# The paper gives no schedule. For a dataset with fewer lesion types: --set 'regions=[MA,HE,EX,SE,OD]'.
segmenter:
  - regions: [MA, HE, EX, SE, IRMA, NV, PC, OD]
    network: {encoder: inception_v3.tv_in1k, kernels: [1, 3, 5], exclusive: true}
    preprocessing: {size: 2560}  # about the paper's scale for one 45 degree field; use 6528 for its montages
    patch: 256
    fit_thresholds: false
    augmentation: {shift: 0.2, gamma: 0.3}
    schedule:
      batch_size: 16
      patience: 10
      stages: [{epochs: 50, learning_rate: 0.0003}]
