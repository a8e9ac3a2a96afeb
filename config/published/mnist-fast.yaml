# The 13 MNIST runs in the papers' tables, as in paper-fast.yaml, but with little enough training
# for two CPU cores.
study: mnist-fast
budget: >-
  Reduced budget: one seed and 2 Monte Carlo passes. The prior takes 4 epochs of Muon without weight
  noise (8 at the SL-ratio), and the posterior 1 of AdamW; the papers train each for 100.
threads: 1

datasets:
  - {name: mnist}

encoder: {name: mnist, dim: 256}
prior:
  kind: deterministic
  sigma: 0.001
  epochs: 8
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.008
  weight_decay: 0.2
posterior: {epochs: 1, learning_rate: 1.0e-5}

experiments:
  # Paper A, Tables 4 to 6
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
    prior: {epochs: 4}
  # Paper B, Tables 4 to 6
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}
    encoder: {dim: 128}
    prior: {epochs: 4}

measure: {passes: 2, fixed_passes: 1, test_passes: 1}
sigma: {images: 10000, mean_views: 2, views: 2}
