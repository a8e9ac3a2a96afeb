# All experiments of both papers. They take nearly two thousand trainings, so use a GPU cluster.
# docs/papers.md names papers A and B, and docs/running.md explains how to run this.
# To use files that you already have, add `path:` to a data set.
study: paper

datasets:
  - {name: cifar10, defaults: {encoder: {name: cifar10}}}
  - {name: mnist, defaults: {encoder: {name: mnist}}}

batch_size: 250
encoder: {dim: 256}
# Paper A gives no learning rate, so this one is our choice.
training: {epochs: 100, optimizer: adamw, schedule: cosine, learning_rate: 0.001}
prior: {kind: probabilistic, eta: 1.0e-6, sigma: [0.01, 0.05, 0.1]}
posterior: {eta: 1, objective: classic}

experiments:
  # Paper A, Tables 2 to 6. Its KL values need an objective that takes the loss as it is.
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
    training: &undivided {normalise_loss: false}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
    training: *undivided
  # Paper B, Tables 2 to 6: a search over 48 candidates for each temperature
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}
    encoder: {dim: 128}
    training: &search
      optimizer: sgd
      schedule: constant
      learning_rate: [0.1, 0.5, 1, 1.5]
      momentum: [0.8, 0.85, 0.9, 0.95]
  # Paper B's random prior, and its Remark 4. It gives no temperature, so 0.5 is our choice.
  - loss: {name: simclr, tau: 0.5}
    encoder: {dim: 128}
    prior: {kind: random}
    posterior: *search
  - loss: {name: simclr, tau: 0.5}
    encoder: {dim: 128, head: truncate}
    training: *search

# Paper A, Figure 1
sweep:
  alphas: [0.1, 0.2, 0.4, 1, 2.5, 5, 10]
  experiments:
    - loss: [{name: vicreg, beta: [0.1, 0.5, 1]}, {name: bt}, {name: scl}]
      training: *undivided
      prior: {sigma: 0.01}
      seed: [0, 1, 2, 3, 4]

measure: {passes: 100}
certificate: {delta: 0.04}
