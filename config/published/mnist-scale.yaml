# Paper A's three VICReg columns, which are one loss at three scales. They train apart only if the
# objective does not divide the loss by its range.
study: mnist-scale
budget: >-
  Reduced budget: the small encoder and one Monte Carlo pass. The prior takes 3 epochs of Muon and
  the posterior 2 of AdamW; the papers train each for 100.
threads: 1
only: [certificates]

datasets:
  - {name: mnist}

seed: [0, 1, 2]
encoder: {name: small, dim: 256}
# The prior is that of mnist-kl.yaml, and the posterior that of paper.yaml.
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 3
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.016
  weight_decay: 0.2
posterior: {epochs: 2, optimizer: adamw, schedule: cosine, learning_rate: 0.001}

experiments:
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    training: {normalise_loss: false}
  # With the division, this one run stands for all three scales.
  - loss: {name: vicreg, beta: 1, ratio: sl}

# A measurement with fewer draws was certified too, so the two share δ.
certificate: {candidates: 2}
measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
