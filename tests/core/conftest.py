import pytest
import torch

from pacssl.runtime.checkpoint import Checkpoint


@pytest.fixture(autouse=True)
def one_seeded_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """One that never falls due."""
    monkeypatch.setenv("PACSSL_CHECKPOINT_SECONDS", "inf")
    return Checkpoint(tmp_path / "idle.checkpoint", "key")
