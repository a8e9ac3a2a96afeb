import errno
import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from core_support import CPU, ENCODER, SHAPE, checkpoint_at, network_for, tiny_dataset, tiny_recipe
from safetensors.torch import save_file

from pacssl.models.encoder import build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.models.weights import Weights, write_weights
from pacssl.runtime.tensors import read_tensors, write_tensors
from pacssl.utils import storage
from pacssl.utils.errors import InputError

MANIFEST = tiny_dataset().manifest


def store(path, network):
    mean = network.initial + torch.randn_like(network.initial) / 10
    gaussian = Gaussian(mean, torch.rand_like(mean))
    return gaussian, write_weights(path, network, gaussian, MANIFEST)


@pytest.fixture
def stored(tmp_path):
    path = tmp_path / "prior.safetensors"
    return path, store(path, network_for(tiny_recipe()))[1]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("encoder", [ENCODER, {"name": "core_encoders:Plain"}])
def test_stored_weights_compute_the_same_function(encoder, precision, tmp_path):
    recipe, path = tiny_recipe(encoder=encoder), tmp_path / "weights"
    network = network_for(recipe, precision)
    gaussian, checksum = store(path, network)
    weights = Weights.read(path, checksum)
    loaded = weights.network(build_encoder(recipe.encoder, SHAPE, seed=1), CPU)
    again = weights.gaussian(loaded)
    assert loaded.weights.dtype == getattr(torch, precision)
    torch.testing.assert_close(vars(again), vars(gaussian), atol=0, rtol=0)
    network.weights.copy_(gaussian.mean)
    loaded.weights.copy_(again.mean)
    images = torch.randn(3, 3, 8, 8)
    torch.testing.assert_close(loaded(images), network(images), atol=0, rtol=0)


DAMAGE = {
    "empty": lambda data: b"",
    "cut in the header": lambda data: data[:100],
    "cut at the end": lambda data: data[:-1],
    "a bit of a tensor": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "a digit of the header": lambda data: data.replace(b"[0.4,", b"[0.5,", 1),
    "the type of a tensor": lambda data: data.replace(b'"F32"', b'"I32"', 1),
    "text": lambda data: b"<html>Not found</html>",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(stored, damage):
    path, checksum = stored
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(InputError, match=r"prior\.safetensors is damaged.*Restore it"):
        Weights.read(path, checksum)


def test_other_files_are_told_apart(stored, monkeypatch):
    path, checksum = stored
    other = network_for(tiny_recipe(encoder=ENCODER | {"dim": 5}))
    with pytest.raises(InputError, match="another architecture"):
        Weights.read(path, checksum).gaussian(other)

    def refused(message):
        with pytest.raises(InputError, match=message):
            Weights.read(path, checksum)

    store(path, other)
    refused("not the file that its run recorded")
    save_file({"weight": torch.ones(2)}, path)
    refused("not a pacssl weights file")
    write_tensors(path, "probe", {}, {})
    refused("not a pacssl weights file")
    with monkeypatch.context() as later:
        later.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        store(path, other)
    refused("Upgrade pacssl")
    path.unlink()
    refused("does not exist")


def test_a_pickle_is_never_run(tmp_path):
    path, trace = tmp_path / "weights", tmp_path / "ran"

    class LeavesTrace:
        def __reduce__(self):
            return Path.touch, (trace,)

    torch.save(LeavesTrace(), path)
    with pytest.raises(InputError, match="damaged"):
        Weights.read(path, "")
    assert checkpoint_at(path).restore({}) == 0
    assert not trace.exists()


@pytest.mark.parametrize("when", ["writing", "flushing"])
def test_a_full_disk_leaves_the_old_file(stored, when, monkeypatch):
    path, _ = stored
    before, reason = path.read_bytes(), "No space left on device"

    def write_a_little(scratch, _):
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, reason)

    if when == "writing":
        monkeypatch.setattr(Path, "write_bytes", write_a_little)
    else:
        monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, reason)))
    with pytest.raises(InputError, match=f"{reason}.*free some space"):
        store(path, network_for(tiny_recipe()))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_tensor_files_have_the_mode_of_any_other(umask, mode, tmp_path):
    before = os.umask(umask)
    try:
        store(tmp_path / "weights", network_for(tiny_recipe()))
    finally:
        os.umask(before)
    assert (tmp_path / "weights").stat().st_mode & 0o777 == mode


def test_tensors_of_every_kind_come_back(tmp_path):
    given = {
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 2),
        "mask": torch.tensor([True, False]),
        "transposed": torch.randn(2, 3).bfloat16().T,
    }
    write_tensors(tmp_path / "file", "probe", given, {"classes": ["été"]})
    found, header = read_tensors(tmp_path / "file", "probe")
    torch.testing.assert_close(found, given, atol=0, rtol=0)
    assert header["classes"] == ["été"]


@pytest.mark.parametrize(
    ("key", "damage", "done"),
    [
        ("key", bytes, 3),
        ("another key", bytes, 0),
        ("key", DAMAGE["cut at the end"], 0),
        ("key", DAMAGE["a bit of a tensor"], 0),
        # Rows that were never measured would count as the lowest possible loss.
        ("key", lambda data: data.replace(rb"done\": 3", rb"done\": 7"), 0),
    ],
    ids=["sound", "another key", "cut", "a bit of a tensor", "a bit of the step"],
)
def test_only_a_sound_checkpoint_of_the_same_work_is_resumed(checkpoint, key, damage, done):
    checkpoint.save({"vector": torch.ones(4)}, 3)
    checkpoint.path.write_bytes(damage(checkpoint.path.read_bytes()))
    state = {"vector": torch.zeros(4)}
    assert checkpoint_at(checkpoint.path, key).restore(state) == done
    assert state["vector"].tolist() == [float(done > 0)] * 4


def test_a_checkpoint_of_other_work_is_shelved_and_comes_back(checkpoint):
    def resumed(key):
        state = {"vector": torch.zeros(())}
        return checkpoint_at(checkpoint.path, key).restore(state), float(state["vector"])

    work = {"first": (3, 0.5), "second": (7, 2.0)}
    for key, (done, value) in work.items():
        assert resumed(key) == (0, 0)
        checkpoint_at(checkpoint.path, key).save({"vector": torch.tensor(value)}, done)
    for key in ("first", "second", "second", "first"):
        assert resumed(key) == work[key]
    checkpoint.discard()  # the first work has finished
    assert [resumed("first"), resumed("second")] == [(0, 0), work["second"]]


def test_a_users_copy_of_a_checkpoint_stays_where_it_is(checkpoint):
    checkpoint.save({"vector": torch.ones(4)}, 3)
    (shelf := checkpoint.path.with_name("kept")).mkdir()
    copy = checkpoint.path.rename(shelf / f"{checkpoint.path.stem}-backup.checkpoint")
    assert checkpoint.restore({"vector": torch.zeros(4)}) == 0
    assert copy.exists()


def test_resuming_clears_what_a_killed_writer_left(checkpoint):
    checkpoint.save({"vector": torch.ones(4)}, 3)
    litter = checkpoint.path.with_name(f".partial-1-{checkpoint.path.name}")
    another = checkpoint.path.with_name(".partial-1-pilot.json")
    litter.touch(), another.touch()
    assert checkpoint.restore({"vector": torch.zeros(4)}) == 3
    assert not litter.exists() and another.exists()
