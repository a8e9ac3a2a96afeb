# One cell of paper B with a part of its search. The two configs mnist-search-*.yaml differ only in
# `search`.
study: mnist-search-halving
budget: >-
  Reduced budget: one seed, 20,000 training images, the small encoder, 12 of paper B's 48
  candidates and two Monte Carlo passes. The prior takes 6 epochs and the posterior 1.
threads: 1
only: [certificates]
search: halving

datasets:
  - {name: mnist, limit: 20000}

encoder: {name: small, dim: 128}
loss: {name: simclr, tau: 0.5}
training: {optimizer: sgd, schedule: constant, learning_rate: [0.1, 0.5, 1.5], momentum: [0.8, 0.95]}
prior: {kind: probabilistic, sigma: [0.01, 0.05], epochs: 6}
posterior: {epochs: 1}

# A measurement with fewer draws was certified too, so the two share δ.
certificate: {candidates: 2}
measure: {passes: 2, units_per_draw: 10, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
