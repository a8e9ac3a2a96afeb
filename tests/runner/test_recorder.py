"""The journal that the logger plugin writes, for given sequences of Snakemake's log records."""

import logging
from unittest.mock import Mock

from miniature import CONFIG, write_images

from pacssl.runner.journal import Journal
from pacssl.runner.launcher import ProgressDisplay
from pacssl.study.study import Study
from snakemake_logger_plugin_pacssl import LogHandler


def begin_run(study, scheduled, *events):
    """Return the plugin's handler, once Snakemake has scheduled these tasks and logged `events`."""
    workflow, handler = Mock(), LogHandler(Mock(dryrun=False), None)
    workflow.dag.needrun_jobs.return_value = [Mock(log=[str(task.log)]) for task in scheduled]
    start = [{"study": study, "workflow": workflow}, {"event": "workflow_started"}]
    for fields in (*start, {"event": "run_info"}, *events):
        handler.handle(logging.makeLogRecord(fields | {"levelno": logging.INFO}))
    return handler


def second_prior(study):
    return [task for task in study.tasks.values() if task.stage == "prior"][1]


def test_exactly_the_jobs_that_snakemake_chose_are_scheduled(folder):
    write_images(folder / "stripes.npz")
    study = Study(CONFIG | {"seed": [0, 1]})
    handler = begin_run(study, [second_prior(study)])
    journal = Journal(study.folder)
    assert [job.record for job in journal.jobs() if job.scheduled] == [second_prior(study).path]
    assert journal.live_runs()
    handler.close()
    assert not journal.live_runs()


def test_a_failure_is_shown_once_although_its_job_is_retried(folder, capsys):
    write_images(folder / "stripes.npz")
    study = Study(CONFIG | {"seed": [0, 1]})
    task = second_prior(study)
    job = {"jobid": 7, "log": [str(task.log)], "indent": False}
    job["rule_msg"] = "Slurm job 5 was cancelled."
    events = [job | {"event": event} for event in ("job_info", "job_error", "job_info")]
    begin_run(study, [task], *events).close()
    display = ProgressDisplay(folder, str(study.folder))
    display.refresh()
    display.refresh()
    failure, log, line = capsys.readouterr().err.splitlines()
    assert failure == f"prior {task.name} failed: Slurm job 5 was cancelled."
    assert log.endswith(str(folder / task.log)) and "0 of 1 jobs done" in line


def test_a_job_that_no_target_needs_is_not_listed_as_waiting(folder):
    write_images(folder / "stripes.npz")
    study = Study(CONFIG | {"only": "sigma"})
    begin_run(study, study.wanted()[:1]).close()
    listed = {(job.stage, job.name) for job in Journal(study.folder).jobs()}
    assert ("figure", "sigma") in listed and ("table", "a2") in study.tasks.keys() - listed
