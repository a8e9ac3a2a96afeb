"""The event files, as TensorBoard's own reader sees them."""

import socket
from contextlib import suppress

import pytest
from core_support import Killed
from miniature import CONFIG, run_in_process, watch_training, write_images
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from pacssl.store import live_curve
from pacssl.store.live_curve import live_curve_writer
from pacssl.store.records import read_stage_record


def points(folder, reader=None):
    """Each run's points by tag. A new reader drops nothing, so that doubled points would show."""
    reader = reader or EventMultiplexer(purge_orphaned_data=False)
    reader.AddRunsFromDirectory(str(folder)).Reload()
    return {
        run: {
            tag: [(e.step, e.tensor_proto.float_val[0]) for e in reader.Tensors(run, tag)]
            for tag in tags["tensors"]
        }
        for run, tags in reader.Runs().items()
    }


def show(folder, losses, first=0, killed=False):
    """Show a curve as a training does that starts with `first` finished epochs."""
    curve = [{"epoch": index + 1, "loss": loss} for index, loss in enumerate(losses)]
    with suppress(Killed), live_curve_writer(folder / "prior.json") as write:
        for epochs in range(first, len(curve) + 1):
            write(curve[:epochs])
        if killed:
            raise Killed


def test_each_epoch_shows_at_once_without_any_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "__init__", lambda *_, **__: pytest.fail("a socket"))
    with live_curve_writer(tmp_path / "prior.json") as write:
        write(curve := [{"epoch": 1, "loss": 2.0}])
        assert points(tmp_path) == {".": {"prior/loss": [(1, 2)]}}
        write([*curve, {"epoch": 2, "loss": 1.5, "term.a": 3}])
        assert points(tmp_path)["."] == {"prior/loss": [(1, 2), (2, 1.5)], "prior/term.a": [(2, 3)]}


@pytest.mark.parametrize("reader", [lambda: None, EventMultiplexer], ids=["new", "running"])
def test_a_resumed_or_repeated_training_shows_each_epoch_once(tmp_path, reader):
    reader = reader()
    show(tmp_path, [9, 8, 7], killed=True)
    assert len(points(tmp_path, reader)["."]["prior/loss"]) == 3
    show(tmp_path, [9, 8, 7, 6], first=2)
    assert points(tmp_path, reader)["."]["prior/loss"] == [(1, 9), (2, 8), (3, 7), (4, 6)]
    show(tmp_path, [5])
    assert points(tmp_path, reader)["."]["prior/loss"] == [(1, 5)]


def test_without_tensorboard_no_event_file_is_written_and_no_outdated_one_stays(
    tmp_path, monkeypatch
):
    show(tmp_path, [2, 1])
    (users := tmp_path / "events.out.tfevents.1.host").write_text("the user's")
    monkeypatch.setattr(live_curve, "find_spec", lambda _: None)
    show(tmp_path, [3])
    assert [file for file in tmp_path.iterdir() if file.read_bytes()] == [users]


def test_a_study_shows_the_curves_of_its_records_whether_trained_copied_or_kept(
    folder, monkeypatch
):
    write_images(folder / "stripes.npz", 200)
    trained = watch_training(monkeypatch)
    config = CONFIG | {"prior": {"epochs": 2}, "loss": {"beta": [0.5, 1], "ratio": "sl"}}
    for count in 200, 240, 200:  # other images give other curves in the same folders
        write_images(folder / "stripes.npz", count)
        study = run_in_process(folder, config, "posterior", skip=("pilot", "holdout"))
        found = points(study)
        records = [*study.glob("priors/*/prior.json"), *study.glob("runs/*/posterior.json")]
        assert len(found) == len(records) == 4
        for record in records:
            curve = read_stage_record(record).content["curve"]
            assert found[str(record.parent.relative_to(study))] == {
                f"{record.stem}/{key}": [(row["epoch"], pytest.approx(row[key])) for row in curve]
                for key in curve[0].keys() - {"epoch"}
            }
    assert trained == ["prior", "posterior"] * 2
