# The 13 CIFAR-10 runs in the papers' tables, as in paper-fast.yaml, but with a narrow encoder and
# little enough training for two CPU cores.
study: cifar10-fast
budget: >-
  Reduced budget: one seed, the compact encoder at width 16, and one Monte Carlo pass. The prior
  takes 4 epochs of Muon, without weight noise and on smaller views with milder crops. The
  posterior is the prior.
threads: 1

datasets:
  - {name: cifar10}

encoder: {name: compact, dim: 256, arguments: {width: 16}}
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 4
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.004
  weight_decay: 0.2
  views: {min_crop_area: 0.25, size: 24, share: 0.9}
posterior: {epochs: 0}

experiments:
  # Paper A, Tables 2 and 3
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
  # Paper B, Tables 2 and 3
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}
    encoder: {dim: 128}

measure: {passes: 1, units_per_draw: 10, fixed_passes: 1, test_passes: 1}
sigma: {images: 5000, mean_views: 2, views: 1}
