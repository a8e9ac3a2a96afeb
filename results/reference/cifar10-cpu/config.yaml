# All of CIFAR-10 at a budget for two cores. docs/results.md has the results.
study: cifar10-cpu
budget: "Reduced budget: the small encoder, 8 epochs of the prior, 1 of the posterior, 30 passes."
threads: 1

datasets:
  - {name: cifar10}

encoder: {name: small, dim: 256}
prior: {epochs: 8, learning_rate: 0.003}
posterior: {epochs: 1}

experiments:
  - loss: {name: vicreg, beta: 1, lambda: 10}
    augment: {crop: [true, false]}
  - loss: {name: vicreg, beta: 1, lambda: 1}
  - loss: {name: simclr, tau: 0.5}
    encoder: {dim: 128}

measure: {passes: 30}
sigma: {mean_views: 2}
