# Paper B's open problem: a posterior over all weights of a ResNet-50. It starts from weights that
# were trained on ImageNet, and needs `pip install 'pacssl[timm]'`.
study: cifar10-resnet50
budget: >-
  Reduced budget: one seed, 6,000 training images at 64 pixels, one epoch each for the prior and
  the posterior, and one Monte Carlo pass.
threads: 1
only: [certificates]

datasets:
  - {name: cifar10, limit: 6000, prior_fraction: 0.5, size: 64}

encoder: {name: timm/resnet50.a1_in1k, frozen: false, dim: 128, preprocessing: {size: 64}}
loss: {name: simclr, tau: 0.5}
# Some of this network's BatchNorm layers have a variance of 0, and so amplify any change. On the
# prior split, noise with σ = 0.001 halved a probe's accuracy, and σ = 0.0001 left it as it was.
prior: {kind: probabilistic, sigma: 0.0001, epochs: 1, learning_rate: 0.00001}
# With so small a σ, a larger rate would overshoot the minimum of the KL divergence.
posterior: {epochs: 1, optimizer: sgd, schedule: cosine, learning_rate: 0.000003}

# A recipe with σ = 0.001 and a measurement with fewer draws were certified too, so three share δ.
certificate: {candidates: 3}
measure: {passes: 1, units_per_draw: 10, fixed_passes: 1, test_passes: 1}
sigma: {images: 1000, mean_views: 1, views: 1}
