import json

import numpy as np
import pytest
from PIL import Image

from pacssl.cli.main import main
from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import prepare, survey
from pacssl.data.store import open_dataset


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "mes images [été] (2)"
    folder.mkdir()
    return folder


@pytest.fixture
def noise():
    """`noise(n, *shape)` gives images that differ from all earlier ones."""
    rng = np.random.default_rng(0)
    return lambda *shape: rng.integers(0, 256, shape, np.uint8)


@pytest.fixture
def save(root, noise):
    """`save(name)` writes an image below `root`, and returns its pixels."""

    def write(name, pixels=None):
        pixels = noise(8, 8, 3) if pixels is None else pixels
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name)
        return pixels

    return write


@pytest.fixture
def prepared(tmp_path, root):
    def run(**settings):
        settings = DataSettings(**{"name": "own", "path": str(root), **settings})
        prepare(settings, tmp_path / "prepared", tmp_path / "downloads", {"stage": "data"})
        return open_dataset(tmp_path / "prepared")

    return run


@pytest.fixture
def run_survey(root, tmp_path, save):
    """Write 20 images of two classes, and return a function that surveys them."""
    for row in range(20):
        save(f"{'ab'[row % 2]}/{row}.png")
    return lambda path=root: survey(
        DataSettings(name="own", path=str(path)), tmp_path / "downloads"
    )


@pytest.fixture
def inspect(root, capsys):
    """`inspect(*flags)` returns what `pacssl inspect --json` prints for `root`."""

    def run(*flags):
        assert main(["inspect", str(root), "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return run
