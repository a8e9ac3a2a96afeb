"""Keep a study's journal from the events that Snakemake logs."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pacssl.storage import Record, digest, labelled, write_json
from pacssl.study.journal import JOURNAL, Entry, Journal, State
from pacssl.study.plan import Plan
from pacssl.study.pulse import Pulse, beating, pulse_file, read_pulse
from pacssl.study.remaining import work_left

HANDOVER = "PACSSL_HANDOVER"
"""Names the file in which `pacssl run` wants to hear what Snakemake made of its arguments."""


class Scheduled(NamedTuple):
    number: int
    rule: str
    name: str
    output: Path
    log: Path


class Follower(logging.Handler):
    """`scheduled` and `about` are asked once Snakemake has its jobs, and the folder's lock."""

    def __init__(
        self, plan: Plan, scheduled: Callable[[], list[Scheduled]], about: Callable[[], Record]
    ) -> None:
        super().__init__()
        self._plan, self._scheduled, self._about = plan, scheduled, about
        self._journal, self._pulse, self._begun = Journal(plan.folder), ExitStack(), False
        self._lines: dict[int, int] = {}  # the journal's number for each of Snakemake's
        self._errors: dict[int | None, str] = {}  # the latest in each thread

    def emit(self, record: logging.LogRecord) -> None:
        event, fields = getattr(record, "event", None), vars(record)
        if event == "run_info" or str(record.msg).startswith("Nothing to be done"):
            self._begin()
        elif (line := self._lines.get(fields.get("jobid", fields.get("job_id", -1)))) is None:
            if record.levelno >= logging.ERROR and event != "group_error":
                self._errors[record.thread] = str(record.msg)
        elif event == "job_info":
            self._note(line, "running")
        elif event == "job_finished":
            self._note(line, "done")
        elif event == "job_error":
            pulse = read_pulse(self._log(line)) or Pulse()
            told = " ".join(filter(None, [pulse.cause, fields["rule_msg"]]))
            cause = told or self._errors.get(record.thread, "See Snakemake's log.")
            if pulse.succeeded and fields["indent"]:  # another job of its group failed
                self._note(line, "done")
            else:
                self._journal.note(line, "failed", cause.strip())

    def _note(self, line: int, state: State) -> None:
        self._journal.note(line, state)
        with suppress(OSError):  # it is of an earlier attempt, or has nothing more to say
            pulse_file(self._log(line)).unlink()

    def _log(self, line: int) -> Path:
        return self._plan.folder / self._journal.entries[line].log

    def close(self) -> None:
        self._pulse.close()
        super().close()

    def _begin(self) -> None:
        if self._begun:
            return
        self._begun, jobs, about = True, self._scheduled(), self._about()
        if not about["dry"]:
            self._journal.begin(self._entries(jobs))
            self._pulse.enter_context(beating(self._plan.folder / JOURNAL))
        if path := os.environ.pop(HANDOVER, None):
            about |= {"folder": str(self._plan.folder), "outputs": [str(j.output) for j in jobs]}
            write_json(Path(path), labelled("handover", about))

    def _entries(self, jobs: list[Scheduled]) -> Iterator[Entry]:
        tasks = {task.record: task for task in self._plan.tasks.values()}
        left = work_left(self._plan, [tasks[job.output] for job in jobs if job.output in tasks])

        def inside(*paths: Path) -> tuple[str, str]:
            record, log = (os.path.relpath(path, self._plan.folder) for path in paths)
            return record, log

        for line, job in enumerate(jobs):
            self._lines[job.number] = line
            record, log = inside(job.output, job.log)
            entry = Entry(job.rule, job.name, record, "waiting", log, scheduled=True, weight=1)
            if task := tasks.pop(job.output, None):
                cost = left[task]
                alike = cost.recipe and [
                    cost.recipe.encoder.model_dump(),
                    task.related["data"].name,
                ]
                entry.stage, entry.weight = task.stage, cost.nominal_seconds
                entry.kind = digest([task.stage, alike])
            yield entry
        for task in tasks.values():
            record, log = inside(task.record, task.record.with_suffix(".log"))
            entry = Entry(task.stage, task.name, record, "done" if task.settled else "waiting", log)
            if not task.settled and (pulse := read_pulse(self._plan.folder / log)) and pulse.cause:
                entry.state, entry.cause = "failed", pulse.cause
            yield entry
