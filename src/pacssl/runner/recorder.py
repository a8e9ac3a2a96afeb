"""Inside Snakemake's process, turn its log events into the study's journal."""

import logging
import os
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pacssl.runner.journal import JobStatus, Journal
from pacssl.runner.supervisor import REPORT_VARIABLE, ChildReport
from pacssl.runner.work import Work, work_left
from pacssl.study.study import Study
from pacssl.study.tasks import Task
from pacssl.utils.progress import HEARTBEAT_SUFFIX, Heartbeat, keep_heartbeat
from pacssl.utils.storage import digest


class Recorder:
    """Receives each of Snakemake's log records, through the logger plugin `pacssl`.

    The Snakefile adds four kinds of record, marked by extra fields: `study` with `workflow` once
    the study is planned, `wanted` once a search has added to those tasks, `notice` for a message to
    the user, and `refusal` for an `InputError`.
    """

    def __init__(self, dry_run: bool) -> None:
        self._report = ChildReport(dry_run)
        self._report_path = os.environ.pop(REPORT_VARIABLE, None)  # jobs must not inherit it
        self._study: Study | None = None
        self._cleanup = ExitStack()
        self._index_by_log: dict[str, int] = {}  # of each job in the journal
        self._index_by_job_id: dict[int, int] = {}
        self._last_error_by_thread: dict[int | None, str] = {}

    def handle(self, record: logging.LogRecord) -> None:
        """Take note of one log record."""
        fields, text = vars(record), record.getMessage()
        event = fields.get("event")
        if "study" in fields:
            self._follow_study(fields["study"], fields["workflow"])
        elif "wanted" in fields:
            self._extend_run(fields["wanted"])
        elif "notice" in fields:
            self._report.notices.append(text)
        elif "refusal" in fields:
            self._report.input_error = text
        elif fields.get("exception") == "LockException":
            self._report.locked = True
        elif event == "workflow_started":
            self._start_heartbeat()
        elif event == "run_info" or text.startswith("Nothing to be done"):
            self._begin_run()
        elif event == "job_info":
            self._start_job(fields["jobid"], fields["log"], record.created)
        elif event == "job_finished" and fields["job_id"] in self._index_by_job_id:
            self._finish_job(self._index_by_job_id[fields["job_id"]], record.created)
        elif event == "job_error" and fields["jobid"] in self._index_by_job_id:
            self._fail_job(self._index_by_job_id[fields["jobid"]], fields)
        elif record.levelno >= logging.ERROR and event != "group_error":
            self._last_error_by_thread[record.thread] = text

    def close(self) -> None:
        """Stop Snakemake's heartbeat, and write the final report for `pacssl run`."""
        self._cleanup.close()
        self._write_report()

    def _write_report(self) -> None:
        if self._report_path:
            self._report.write(Path(self._report_path))

    def _follow_study(self, study: Study, workflow: Any) -> None:
        if self._study:  # a workflow may import several studies as modules
            return
        self._study, self._workflow = study, workflow
        self._journal = Journal(study.folder.absolute())
        self._report.folder = str(study.folder)
        if self._report.dry_run:
            self._report.config = study.config

    def _start_heartbeat(self) -> None:
        """This comes before Snakemake takes its lock, so a live lock always has a heartbeat."""
        if not self._study or self._report.dry_run:
            return
        path = self._journal.path.with_name(f"snakemake-{uuid.uuid4().hex[:8]}{HEARTBEAT_SUFFIX}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._cleanup.callback(path.unlink, missing_ok=True)
        self._cleanup.enter_context(keep_heartbeat(path))

    def _begin_run(self) -> None:
        if not self._study or self._report.has_schedule:
            return
        # Log records are handled in another thread, so the first jobs may have finished already.
        jobs = list(self._workflow.dag.needrun_jobs(exclude_finished=False))
        logs = {str(log) for job in jobs for log in job.log}
        if not self._report.dry_run:
            tasks = self._study.in_order(self._study.tasks.values())
            wanted = set(self._study.wanted())
            work = work_left(self._study, [task for task in tasks if str(task.log) in logs])
            self._index_by_log = {str(task.log): index for index, task in enumerate(tasks)}
            self._journal.begin([_initial_status(t, work.get(t), t in wanted) for t in tasks])
        self._report.scheduled_logs = sorted(logs)
        self._write_report()

    def _extend_run(self, wanted: list[Task]) -> None:
        """Schedule the jobs of a search's winner, which nobody knew when the run began."""
        if not self._study:
            return
        indices = {task: self._index_by_log.get(str(task.log)) for task in wanted}
        entries = self._journal.entries
        new = {t: i for t, i in indices.items() if i is not None and not entries[i].wanted}
        for task, work in work_left(self._study, [t for t in new if not t.up_to_date]).items():
            job = _initial_status(task, work, wanted=True)
            self._journal.update(
                new[task], wanted=True, scheduled=True, kind=job.kind, weight=job.weight
            )

    def _start_job(self, job_id: int, logs: list[str], now: float) -> None:
        if not logs or (index := self._index_by_log.get(str(logs[0]))) is None:
            return
        self._index_by_job_id[job_id] = index
        if (beat := Heartbeat.read(self._log(index))) and beat.time < now:
            self._delete_heartbeat(index)  # an earlier attempt left it
        self._journal.update(index, state="running", scheduled=True, started=now, ended=None)

    def _finish_job(self, index: int, now: float) -> None:
        self._journal.update(index, state="done", ended=now)
        self._delete_heartbeat(index)

    def _fail_job(self, index: int, fields: dict[str, Any]) -> None:
        beat = Heartbeat.read(self._log(index))
        in_group, scheduler_message = fields["indent"], fields["rule_msg"]
        if in_group and beat and beat.succeeded:  # Snakemake fails all jobs of a group together
            self._finish_job(index, beat.time)
            return
        cause = " ".join(filter(None, [beat.cause if beat else None, scheduler_message]))
        if not cause and beat and not beat.succeeded:
            cause = "It was stopped or killed."
        cause = cause or self._last_error_by_thread.get(fields["thread"], "See Snakemake's log.")
        failures = self._journal.entries[index].failures + 1
        self._journal.update(index, state="failed", cause=cause.strip(), failures=failures)

    def _delete_heartbeat(self, index: int) -> None:
        with suppress(OSError):
            self._log(index).with_suffix(HEARTBEAT_SUFFIX).unlink()

    def _log(self, index: int) -> Path:
        return self._journal.folder / self._journal.entries[index].log


def _initial_status(task: Task, work: Work | None, wanted: bool) -> JobStatus:
    """Return a job's status as a run begins. `work` is None if the run does not include it."""
    log = task.log.relative_to(task.folder)
    job = JobStatus(task.stage, task.name, task.path, "waiting", str(log), wanted=wanted)
    if work:
        encoder = task.run and [task.run.recipe.encoder.model_dump(), task.run.data.folder]
        job.scheduled = True
        job.kind = digest([task.rule, encoder])
        job.weight = work.nominal_seconds(task.run)
    elif task.up_to_date:
        job.state = "done"
    elif (beat := Heartbeat.read(task.log)) and beat.cause:  # it failed in an earlier run
        job.state, job.cause, job.wanted = "failed", beat.cause, True
    return job
