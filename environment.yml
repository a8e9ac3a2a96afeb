# From the checkout: micromamba create --file environment.yml
name: pacssl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  # Snakemake is not on conda-forge. pip takes it, PyTorch and the rest from pyproject.toml.
  - pip:
      - --editable .
