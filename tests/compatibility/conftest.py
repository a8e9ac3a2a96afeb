import shutil

import numpy as np
import pytest
from miniature import ROOT, watch_training

from pacssl.config.loading import read_config

FIXTURES = ROOT / "tests" / "fixtures"
IMAGES = FIXTURES / "release-1" / "stripes.npz"


class Release:
    """A copy, in the working directory, of the studies that a release stored."""

    def __init__(self, folder):
        self.config = read_config(folder / "config.yaml") | {"keep_weights": True}
        self.images = np.load(IMAGES)["images"][:8]
        self.outputs = np.load(folder / "outputs.npz")

    def assert_same_embeddings(self, model, predictor, tolerance=1e-5):
        embeddings = model.embed(self.images)
        np.testing.assert_allclose(embeddings, self.outputs[predictor], atol=tolerance)


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """The release that the test's parameter numbers, or else its module's `VERSION`."""
    version = getattr(request, "param", None) or request.module.VERSION
    folder = shutil.copytree(FIXTURES / f"release-{version}", tmp_path / "home")
    shutil.copy(IMAGES, folder)
    monkeypatch.chdir(folder)
    return Release(folder)


@pytest.fixture
def trained(monkeypatch):
    """The stages that have trained."""
    return watch_training(monkeypatch)
