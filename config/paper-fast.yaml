# Every table and figure of paper.yaml at under a fiftieth of its cost. The data, encoders,
# augmentation and losses are those of the papers, but the training is not. See docs/reproduce.md.
study: paper-fast
budget: >-
  Reduced budget: one seed, no search, and 20 Monte Carlo passes. A learnt prior takes 8 epochs of
  Muon without weight noise, and its posterior 1 of AdamW; the papers train each for 100.

datasets:
  - {name: cifar10, defaults: {encoder: {name: cifar10}}}
  # This learning rate was tuned on the prior split alone. The one for CIFAR-10 was not tuned.
  - {name: mnist, defaults: {encoder: {name: mnist}, prior: {learning_rate: 0.008}}}

batch_size: 250
encoder: {dim: 256}
prior:
  kind: deterministic
  sigma: 0.001
  epochs: 8
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.004
  weight_decay: 0.2
posterior: {epochs: 1, learning_rate: 1.0e-5}

experiments:
  # Paper A, Tables 2 to 6
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
  # Paper B, Tables 2 to 6
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}
    encoder: {dim: 128}
  # Paper B's random prior, which leaves all the learning to the posterior
  - loss: {name: simclr, tau: 0.5}
    encoder: {dim: 128}
    prior: {kind: random, sigma: 0.01}
    posterior: {epochs: 8, learning_rate: 0.001}
  # Paper B, Remark 4
  - loss: {name: simclr, tau: 0.5}
    encoder: {dim: 128, head: truncate}

# Paper A, Figure 1
sweep:
  alphas: [0.1, 0.2, 0.4, 1, 2.5, 5, 10]
  experiments:
    - loss: [{name: vicreg, beta: [0.1, 0.5, 1]}, {name: bt}, {name: scl}]

measure: {passes: 20, test_passes: 2}
sigma: {mean_views: 2, views: 2}
certificate: {delta: 0.04}
