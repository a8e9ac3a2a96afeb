"""`pacssl status` and the time remaining, on journals whose truth is known."""

import json
import logging
import shutil
import time
from unittest.mock import Mock

import pytest
from miniature import CONFIG, ROOT, write_images

from pacssl.cli.main import main
from pacssl.runner.display import Display
from pacssl.runner.journal import Entry, Journal
from pacssl.runner.outlook import progress_in_words, seconds_left, share_done
from pacssl.study.study import Study
from pacssl.training.curves import live_path
from pacssl.utils import progress
from pacssl.utils.progress import Heartbeat, keep_heartbeat, record_exit
from pacssl.utils.storage import write_record
from snakemake_logger_plugin_pacssl import LogHandler


def test_cluster_jobs_are_judged_by_their_heartbeats(folder, capsys):
    study, names = folder / "out/results/far", ["queued", "training", "silent", "broken", "ended"]
    Journal(study).begin([Entry("prior", n, f"{n}.json", "running", f"{n}.log") for n in names])
    Heartbeat("node1", share=0.25).write(study / "training.log")
    curve = [{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": 1.5}]
    write_record(live_path(study / "training.json"), "curve", {"curve": curve})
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


def test_a_failure_keeps_its_own_cause_and_a_kill_is_given_one(tmp_path):
    log = tmp_path / "job.log"
    with pytest.raises(KeyError), keep_heartbeat(log):
        assert Heartbeat.read(log).alive
        raise KeyError("width")
    assert record_exit(log, 1) == "KeyError: 'width'"
    Heartbeat().write(log)
    assert "memory" in record_exit(log, -9) and not Heartbeat.read(log).alive
    assert not Heartbeat(time=0).alive  # this process is younger, and only has the same number


def test_a_failure_is_shown_once_although_its_job_is_tried_again(folder, capsys):
    write_images(folder / "stripes.npz")
    plan, handler = Study(CONFIG | {"seed": [0, 1]}), LogHandler(Mock(dryrun=False), None)
    _, task = (task for task in plan.tasks.values() if task.stage == "prior")
    job = {"jobid": 7, "log": [str(task.log)], "rule_msg": "Slurm job 5 was cancelled."}
    events = [{"study": plan}, {"event": "workflow_started"}]
    events.append({"event": "run_info", "stats": {"prior": 1, "total": 1}})
    for fields in events + [job | {"event": e} for e in ("job_info", "job_error", "job_info")]:
        handler.handle(logging.makeLogRecord(fields | {"levelno": logging.INFO}))
    assert Journal(plan.folder).snakemakes()
    handler.close()
    assert not Journal(plan.folder).snakemakes()
    display = Display(folder, str(plan.folder))
    display.refresh()
    display.refresh()
    failure, log, line = capsys.readouterr().err.splitlines()
    assert failure == f"prior {task.name} failed: Slurm job 5 was cancelled."
    assert log.endswith(str(folder / task.log)) and "0 of 1 jobs done" in line


def test_what_nobody_asked_for_does_not_wait(folder):
    write_images(folder / "stripes.npz")
    plan, handler = Study(CONFIG | {"only": "sigma"}), LogHandler(Mock(dryrun=False), None)
    for fields in ({"study": plan}, {"event": "run_info", "stats": {"data": 1, "total": 1}}):
        handler.handle(logging.makeLogRecord(fields))
    shown = {(job.stage, job.name) for job in Journal(plan.folder).jobs()}
    assert ("figure", "sigma") in shown and ("table", "a2") in plan.tasks.keys() - shown


def job(kind, state, started=None, ended=None, **beat):
    beat = Heartbeat(**beat) if state == "running" else None
    return Entry("", "", "", state, "", True, 10, kind, started, ended, beat=beat)


def test_the_time_left_follows_each_kinds_pace_and_the_jobs_at_once():
    # Two at a time. A slow job takes 100 s and a quick one 10 s, whatever their weights say.
    jobs = [job("quick", "done", 1000, 1010) for _ in range(2)]
    jobs += [job("slow", "running", 1010, share=0.5, seconds_left=50) for _ in range(2)]
    jobs += [job(kind, "waiting") for kind in ("slow", "slow", "quick", "quick")]
    assert (share_done(jobs), seconds_left(jobs, 1060)) == pytest.approx((3 / 8, 50 + 100 + 10))
    assert (share_done(jobs[4:]), seconds_left(jobs[4:], 1060)) == (0, None)


def test_the_time_left_never_stands_still():
    quick = [job("quick", "done", 1000, 1010) for _ in range(2)]
    silent = [*quick, job("slow", "running", 1010)]
    assert [seconds_left(silent, now) for now in (1012, 1016, 1100)] == [8, 4, None]
    counting = job("slow", "running", 1010, loop="features: 5 of 9 images", seconds_left=180)
    shown = progress_in_words([*quick, counting])
    assert shown.endswith("about 3 min left (features: 5 of 9 images)")


def test_a_loops_pace_leaves_out_its_warming_up(monkeypatch, capsys):
    clock = Mock()
    monkeypatch.setattr(progress, "time", clock)
    clock.monotonic.return_value = 0
    with progress.progress("features", 1000, done=200, unit="images") as loop:
        for clock.monotonic.return_value in (60, 65, 70):
            loop.update(100)
        assert (loop.seconds_left, loop.share) == (25, 3 / 8)
    lines = ["features: 300 of 1,000 images", "features: 500 of 1,000 images"]
    assert capsys.readouterr().err.splitlines() == lines
