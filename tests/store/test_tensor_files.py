from pathlib import Path

import pytest
import torch
from core_support import checkpoint_at

from pacssl.store.tensor_files import read_tensors, write_tensors
from pacssl.utils.errors import InputError


def test_a_pickle_is_never_run(tmp_path):
    path, trace = tmp_path / "weights", tmp_path / "ran"

    class LeavesTrace:
        def __reduce__(self):
            return Path.touch, (trace,)

    torch.save(LeavesTrace(), path)
    with pytest.raises(InputError, match="damaged"):
        read_tensors(path, "weights")
    assert checkpoint_at(path).restore({}) == 0
    assert not trace.exists()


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
        ("key", lambda data: data[:-1], 0),
        ("key", lambda data: data[:-1] + bytes([data[-1] ^ 1]), 0),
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


def test_a_checkpoint_of_other_work_is_set_aside_and_comes_back(checkpoint):
    def resumed(key):
        state = {"vector": torch.zeros(())}
        return checkpoint_at(checkpoint.path, key).restore(state), float(state["vector"])

    work = {"first": (3, 0.5), "second": (7, 2.0)}
    for key, (done, value) in work.items():
        assert resumed(key) == (0, 0)
        checkpoint_at(checkpoint.path, key).save({"vector": torch.tensor(value)}, done)
    for key in ("first", "second", "second", "first"):
        assert resumed(key) == work[key]
    checkpoint.path.unlink()  # the first work has finished
    assert [resumed("first"), resumed("second")] == [(0, 0), work["second"]]


def test_a_users_copy_of_a_checkpoint_stays_where_it_is(checkpoint):
    checkpoint.save({"vector": torch.ones(4)}, 3)
    (kept := checkpoint.path.with_name("kept")).mkdir()
    copy = checkpoint.path.rename(kept / f"{checkpoint.path.stem}-backup.checkpoint")
    assert checkpoint.restore({"vector": torch.zeros(4)}) == 0
    assert copy.exists()


def test_resuming_clears_what_a_killed_writer_left(checkpoint):
    checkpoint.save({"vector": torch.ones(4)}, 3)
    litter = checkpoint.path.with_name(f".partial-1-{checkpoint.path.name}")
    another = checkpoint.path.with_name(".partial-1-pilot.json")
    litter.touch(), another.touch()
    assert checkpoint.restore({"vector": torch.zeros(4)}) == 3
    assert not litter.exists() and another.exists()
