# One run, as small as the stages allow.
study: miniature
threads: 1
datasets:
  - {name: mnist-5k, limit: 400, prior_fraction: 0.5}
batch_size: 50
encoder: {name: small, dim: 16}
prior: {epochs: 2}
posterior: {epochs: 1}
measure: {passes: 2, test_passes: 1}
probe: {epochs: 1}
sigma: {mean_views: 2, views: 2}
