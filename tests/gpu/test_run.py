import sys

import pytest
import torch
from gpu import run


def test_without_a_gpu_it_fails_and_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(SystemExit, match="needs a GPU"):
        run.main()


def test_it_names_missing_packages_and_does_without_snakemake(monkeypatch):
    monkeypatch.setattr(run, "distributions", lambda name: {name} - {"pyyaml", "snakemake"})
    with pytest.raises(SystemExit, match=r"pip install pyyaml$"):
        run.main()
