# Two cells of mnist-cpu.yaml, to compare the three families of certificates.
study: mnist-fixed
budget: "Reduced budget: the small encoder, 10 epochs of the prior and 1 of the posterior."
threads: 1

datasets:
  - {name: mnist}

encoder: {name: small, dim: 256}
prior: {epochs: 10, learning_rate: 0.003}
posterior: {epochs: 1}

experiments:
  - loss: {name: vicreg, beta: 1, lambda: 10}
  - loss: {name: simclr, tau: 0.2}
    encoder: {dim: 128}

measure: {passes: 100}
sigma: {mean_views: 2}
