# Two variants that paper B discusses, beside its usual setting: the head of its Remark 4, and the
# original SimCLR loss, which takes both views of every other image as negatives.
study: mnist-variants
budget: >-
  Reduced budget: one seed, the small encoder and one Monte Carlo pass. The prior takes 3 epochs of
  Muon and the posterior 1 of SGD; the papers train each for 100.
threads: 1
only: [certificates]

datasets:
  - {name: mnist}

encoder: {name: small, dim: 64}
loss: {name: simclr, tau: 0.5}
# The prior is that of mnist-kl.yaml, and the posterior that of mnist-method.yaml.
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 3
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.016
  weight_decay: 0.2
posterior: {epochs: 1, optimizer: sgd, schedule: constant, learning_rate: 0.1}

experiments:
  - {}
  - encoder: {head: truncate}
  - loss: {variant: original}

measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
