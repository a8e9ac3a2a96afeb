"""`pacssl status`, on studies whose true state is known."""

import json
import shutil
import time

from miniature import ROOT

from pacssl.cli.main import main
from pacssl.runner.journal import JobStatus, Journal
from pacssl.store.live_curve import live_curve_path
from pacssl.utils.progress import Heartbeat
from pacssl.utils.storage import write_record


def test_cluster_jobs_are_judged_by_their_heartbeats(folder, capsys):
    study, names = folder / "out/results/far", ["queued", "training", "silent", "broken", "ended"]
    Journal(study).begin([JobStatus("prior", n, f"{n}.json", "running", f"{n}.log") for n in names])
    Heartbeat("node1", share=0.25).write(study / "training.log")
    curve = [{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": 1.5}]
    write_record(live_curve_path(study / "training.json"), "curve", {"curve": curve})
    Heartbeat("node2", time=time.time() - 1000).write(study / "silent.log")
    Heartbeat("node3", cause="results/far/a.npy is damaged").write(study / "broken.log")
    Heartbeat("node4", succeeded=True).write(study / "ended.log")
    (study / "ended.json").touch()
    (folder / "out" / "study.json").write_text("{}")

    assert main(["status", "out"]) == 0
    shown = capsys.readouterr().out
    assert "out/results/far: 1 done, 1 running, 2 failed, 1 waiting" in shown
    assert "Running on node1: prior training, 25%\n  Epoch 2: loss 1.5000" in shown
    assert "last seen on node2" in shown and " out/results/far/a.npy is damaged" in shown
    (study / "ended.json").unlink()
    assert main(["status", str(study), "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["studies"]
    expected = ["waiting", "running", "failed", "failed", "waiting"]
    assert [job["state"] for job in found["jobs"]] == expected and not found["active"]


def test_a_study_of_the_first_release_has_a_status(tmp_path, capsys):
    shutil.copytree(ROOT / "tests/fixtures/release-1/results/finished", tmp_path / "old")
    assert main(["status", str(tmp_path / "old")]) == 0
    assert "old: 8 done, 0 running" in capsys.readouterr().out
