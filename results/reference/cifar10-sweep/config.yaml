# Paper A's Figure 1 on CIFAR-10, with all its ratios and seeds, and by its method: a prior with
# weight noise, and then a posterior.
study: cifar10-sweep
budget: >-
  Reduced budget: one β, 20,000 training images and the compact encoder at width 16. The prior takes
  4 epochs of Muon on smaller views with milder crops, and the posterior 1 of SGD. The probes are
  fitted on 10,000 images.
threads: 1
only: [a1]

datasets:
  - {name: cifar10, limit: 20000}

seed: [0, 1, 2, 3, 4]
encoder: {name: compact, dim: 256, arguments: {width: 16}}
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 4
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.004
  weight_decay: 0.2
  views: {min_crop_area: 0.25, size: 16, share: 0.9}
posterior: {epochs: 1, optimizer: sgd, schedule: constant, learning_rate: 0.1}

sweep:
  alphas: [0.1, 0.2, 0.4, 1, 2.5, 5, 10]
  experiments:
    - loss: {name: [vicreg, bt, scl]}

probe: {images: 10000}
