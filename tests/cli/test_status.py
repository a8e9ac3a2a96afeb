"""`pacssl status` and the time remaining, on journals whose truth is known."""

import json
import logging
import shutil
import time

import pytest
from miniature import CONFIG, ROOT, write_images

from pacssl.cli.display import Display
from pacssl.cli.main import main
from pacssl.curves import live_path
from pacssl.storage import write_record
from pacssl.study.follower import Follower, Scheduled
from pacssl.study.journal import Entry, Journal
from pacssl.study.plan import Plan
from pacssl.study.pulse import Pulse, beating, note_exit, read_pulse
from pacssl.study.standing import Standing, outlook_of


def submitted(study, *names):
    journal = Journal(study)
    journal.begin(
        Entry("prior", name, f"{name}.json", "waiting", f"{name}.log", True, 1) for name in names
    )
    for line in range(len(names)):
        journal.note(line, "running")
    return journal


def test_cluster_jobs_are_judged_by_their_pulses(folder, capsys):
    study = folder / "out" / "results" / "far"
    submitted(study, "queued", "training", "silent", "broken", "finished")
    Pulse("node1", share=0.25).write(study / "training.log")
    curve = [{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": 1.5}]
    write_record(live_path(study / "training.json"), "curve", {"curve": curve})
    Pulse("node2", time=time.time() - 1000).write(study / "silent.log")
    Pulse("node3", cause="results/far/a.npy is damaged").write(study / "broken.log")
    Pulse("node4", succeeded=True).write(study / "finished.log")
    (study / "finished.json").touch()
    (folder / "out" / "study.json").write_text("{}")

    assert main(["status", "out"]) == 0
    shown = capsys.readouterr().out
    assert "out/results/far: 1 done, 1 running, 2 failed, 1 waiting" in shown
    assert "Running on node1: prior training, 25%\n  Epoch 2: loss 1.5000" in shown
    assert "last seen on node2" in shown and " out/results/far/a.npy is damaged" in shown
    (study / "finished.json").unlink()
    assert main(["status", str(study), "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["studies"]
    expected = ["waiting", "running", "failed", "failed", "waiting"]
    assert [job["state"] for job in found["jobs"]] == expected and not found["active"]


def test_a_study_of_the_first_release_has_a_status(tmp_path, capsys):
    shutil.copytree(ROOT / "tests/fixtures/release-1/results/finished", tmp_path / "old")
    assert main(["status", str(tmp_path / "old")]) == 0
    assert "old: 12 done, 0 running" in capsys.readouterr().out


def test_a_failure_keeps_its_own_cause_and_a_kill_is_given_one(tmp_path):
    log = tmp_path / "job.log"
    with pytest.raises(KeyError), beating(log):
        assert read_pulse(log).alive
        raise KeyError("width")
    assert note_exit(log, 1) == "KeyError: 'width'"
    Pulse().write(log)
    assert "memory" in note_exit(log, -9) and not read_pulse(log).alive
    assert not Pulse(time=0).alive  # this process is younger, and only has the same number


def test_a_failure_is_shown_once_although_its_job_is_tried_again(folder, capsys):
    write_images(folder / "stripes.npz")
    plan = Plan(CONFIG)
    task = next(task for task in plan.tasks.values() if task.stage == "prior")
    job = Scheduled(7, "prior", task.name, task.record, task.record.with_suffix(".log"))
    follower = Follower(plan, lambda: [job], lambda: {"dry": False})
    for event in ("run_info", "job_info", "job_error", "job_info"):
        fields = {"event": event, "jobid": 7, "rule_msg": "Slurm job 5 was cancelled."}
        follower.handle(logging.makeLogRecord(fields))
    follower.close()
    display = Display(folder, plan.folder, shown=True)
    display.refresh()
    display.refresh()
    failure, log, progress = capsys.readouterr().err.splitlines()
    assert failure == f"prior {task.name} failed: Slurm job 5 was cancelled."
    assert log.endswith(str(folder / job.log)) and "0 of 1 jobs done" in progress


def test_the_time_left_follows_each_kinds_pace_and_the_jobs_at_once():
    def job(kind, state, share=0.0, started=None, ended=None):
        return Standing(Entry("", "", "", state, "", True, 10, kind, started, ended), state, share)

    # Two at a time. A slow job takes 100 s and a quick one 10 s, whatever their weights say.
    jobs = [job("quick", "done", 1, 1000, 1010) for _ in range(2)]
    jobs += [job("slow", "running", 0.5, 1010) for _ in range(2)]
    jobs += [job(kind, "waiting") for kind in ("slow", "slow", "quick", "quick")]
    assert outlook_of(jobs, 1060) == pytest.approx((3 / 8, 50 + 100 + 10))
    assert outlook_of(jobs[4:], 1060) == (0, None)

    # The first step of a long job ends after its start-up, and would foretell hours.
    assert outlook_of([job("slow", "running", 0.001, 1000)], 1010)[1] is None


def test_rounding_never_makes_the_share_done_negative():
    entries = [Entry("", "", "", "waiting", "", True, 0.1, kind) for kind in "ab" * 5]
    assert outlook_of([Standing(entry, "waiting", 0.0) for entry in entries], 0) == (0, None)
