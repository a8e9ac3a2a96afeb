# The control experiment for mnist-imbalance.yaml: as many images, but balanced classes.
study: mnist-balance
budget: >-
  Reduced budget: five ratios, the small encoder at 64 dimensions, and 6 epochs of Muon without
  weight noise. The probes are fitted on 10,000 images.
threads: 1
only: [a1]

datasets:
  - {name: mnist, limit: 15000}

seed: [0, 1, 2]
batch_size: 100
encoder: {name: small, dim: 64, arguments: {features: 128}}
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 6
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.016
  weight_decay: 0.2
posterior: {epochs: 0}

sweep:
  alphas: [0.1, 1, 2.5, 10, 25]
  experiments:
    - loss: {name: vicreg}

probe: {images: 10000}
