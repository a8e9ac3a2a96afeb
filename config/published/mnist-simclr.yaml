# Tests paper B's claims about training. It compares ordinary SimCLR with PAC-Bayes training from a
# learnt prior and from a random one.
study: mnist-simclr
budget: >-
  Reduced budget: one seed, the small encoder, one Monte Carlo pass, and 3 epochs in all for each
  kind of prior.
threads: 1
only: [certificates]

datasets:
  - {name: mnist}

encoder: {name: small, dim: 128}
loss: {name: simclr, tau: 0.5}
# The learning rates are those of mnist-share.yaml, and after the random prior of paper-fast.yaml.
prior: {optimizer: muon, schedule: trapezoid, learning_rate: 0.016, weight_decay: 0.2}

experiments:
  - prior: {kind: deterministic, sigma: 0.0001, epochs: 3}
    posterior: {epochs: 0}
  - prior: {kind: probabilistic, sigma: 0.01, epochs: 2}
    posterior: {epochs: 1, optimizer: sgd, schedule: cosine, learning_rate: 0.1}
  - prior: {kind: random, sigma: 0.01}
    posterior: {epochs: 3, learning_rate: 0.001}

measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
