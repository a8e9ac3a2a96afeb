# Paper A's Figure 1 on CIFAR-10, with about four times the steps of cifar10-sweep.yaml's prior. It
# shows whether the ranking of the ratios λ/β changes with longer training.
study: cifar10-sweep-long
budget: >-
  Reduced budget: five ratios, one β, the compact encoder at width 16, and 6 epochs of Muon on
  smaller views with milder crops. The probes are fitted on 10,000 images.
threads: 1
only: [a1]

datasets:
  - {name: cifar10}

seed: [0, 1, 2]
encoder: {name: compact, dim: 256, arguments: {width: 16}}
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 6
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.004
  weight_decay: 0.2
  views: {min_crop_area: 0.25, size: 16, share: 0.9}
posterior: {epochs: 0}

sweep:
  alphas: [0.1, 0.4, 1, 2.5, 10]
  experiments:
    - loss: {name: [vicreg, bt, scl]}

probe: {images: 10000}
