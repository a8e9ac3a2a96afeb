# Paper A's main CIFAR-10 cell with its encoder, at a budget for two cores.
study: flagship-cifar10
budget: >-
  Reduced budget: 8 epochs of Muon for the prior, without weight noise and with milder crops; no
  posterior, and one pass.
threads: 2

datasets:
  - {name: cifar10}

encoder: {name: cifar10, dim: 256}
loss: {name: vicreg, beta: 1, lambda: 10}
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 8
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.002
  weight_decay: 0.2
  views: {min_crop_area: 0.2}
posterior: {epochs: 0}

measure: {passes: 0, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
