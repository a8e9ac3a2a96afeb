"""Turn the events that Snakemake logs into a study's journal."""

import logging
import os
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pacssl.runner.handover import HANDOVER, Handover
from pacssl.runner.journal import Entry, Journal
from pacssl.runner.work import work_left
from pacssl.study.study import Study
from pacssl.utils.progress import HEARTBEAT_SUFFIX, Heartbeat, keep_heartbeat
from pacssl.utils.storage import digest


class Recorder:
    """Besides Snakemake's events, the Snakefile logs its `study`, a `notice` and a `refusal`."""

    def __init__(self, dry: bool) -> None:
        self._handover, self._handover_path = Handover(dry=dry), os.environ.pop(HANDOVER, None)
        self._plan: Study | None = None
        self._cleanup = ExitStack()
        self._by_log: dict[str, int] = {}  # each job's number in the journal
        self._by_id: dict[int, int] = {}
        self._errors: dict[int | None, str] = {}  # the latest in each of Snakemake's threads

    def take(self, record: logging.LogRecord) -> None:
        fields, text, handover = vars(record), record.getMessage(), self._handover
        event = fields.get("event")
        if "study" in fields:
            self._follow(fields["study"])
        elif "notice" in fields:
            handover.notices.append(text)
        elif "refusal" in fields:
            handover.refusal = text
        elif fields.get("exception") == "LockException":
            handover.locked = True
        elif event == "workflow_started" and self._plan and not handover.dry:
            self._beat()
        elif event == "run_info" or text.startswith("Nothing to be done"):
            self._begin(Counter(fields.get("stats", {})))
        elif event == "job_info" and handover.dry:
            handover.logs += map(str, fields["log"])
        elif event == "job_info":
            self._start(fields["jobid"], fields["log"], record.created)
        elif event == "job_finished" and fields["job_id"] in self._by_id:
            self._end(self._by_id[fields["job_id"]], state="done", ended=record.created)
        elif event == "job_error" and fields["jobid"] in self._by_id:
            self._fail(self._by_id[fields["jobid"]], fields)
        elif record.levelno >= logging.ERROR and event != "group_error":
            self._errors[record.thread] = text

    def close(self) -> None:
        self._cleanup.close()
        self._hand_over()

    def _hand_over(self) -> None:
        if self._handover_path:
            self._handover.write(Path(self._handover_path))

    def _follow(self, plan: Study) -> None:
        if self._plan:  # a workflow may import several studies as modules
            return
        self._plan, self._journal = plan, Journal(plan.folder.absolute())
        self._handover.folder = str(plan.folder)
        if self._handover.dry:
            self._handover.config = plan.config

    def _beat(self) -> None:
        """From before Snakemake takes its lock, so that a live lock always has a heartbeat."""
        own = self._journal.path.with_name(f"snakemake-{uuid.uuid4().hex[:8]}{HEARTBEAT_SUFFIX}")
        own.parent.mkdir(parents=True, exist_ok=True)
        self._cleanup.callback(own.unlink, missing_ok=True)
        self._cleanup.enter_context(keep_heartbeat(own))

    def _begin(self, counts: Counter[str]) -> None:
        if not self._plan or self._handover.begun:
            return
        if not self._handover.dry:
            self._journal.begin(list(self._entries(self._plan, counts)))
        self._handover.begun, self._handover.idle = True, "total" not in counts
        self._hand_over()

    def _entries(self, plan: Study, counts: Counter[str]) -> Iterator[Entry]:
        """Snakemake tells only how many jobs of each rule it will run: outdated ones, mostly."""
        tasks, wanted, scheduled = plan.in_order(plan.tasks.values()), set(plan.wanted()), set()
        for task in sorted(tasks, key=lambda task: (task not in wanted, task.up_to_date)):
            if counts[task.rule] > 0:
                counts[task.rule] -= 1
                scheduled.add(task)
        left = work_left(plan, scheduled)
        for number, task in enumerate(tasks):
            self._by_log[str(task.log)] = number
            log = task.log.relative_to(plan.folder)
            entry = Entry(task.stage, task.name, task.path, "waiting", str(log))
            entry.wanted = task in wanted
            if task in left:
                encoder = task.run and [task.run.recipe.encoder.model_dump(), task.run.data.folder]
                entry.scheduled, entry.kind = True, digest([task.rule, encoder])
                entry.weight = left[task].nominal_seconds(task.run)
            elif task.up_to_date:
                entry.state = "done"
            elif (beat := Heartbeat.read(task.log)) and beat.cause:
                entry.state, entry.cause, entry.wanted = "failed", beat.cause, True
            yield entry

    def _start(self, job: int, logs: list[str], now: float) -> None:
        if not logs or (number := self._by_log.get(str(logs[0]))) is None:
            return
        self._by_id[job], entries = number, self._journal.entries
        if (beat := Heartbeat.read(self._log(number))) and beat.time < now:
            self._forget_heartbeat(number)  # it is of an earlier attempt
        if not entries[number].scheduled:  # it runs in the place of another of its stage
            for other, entry in enumerate(entries):
                if entry.stage == entries[number].stage and entry.scheduled and not entry.started:
                    self._journal.note(number, weight=entry.weight, kind=entry.kind)
                    self._journal.note(other, scheduled=False, state=self._unscheduled(entry))
                    break
        self._journal.note(number, state="running", scheduled=True, started=now, ended=None)

    def _unscheduled(self, entry: Entry) -> str:
        assert self._plan
        return "done" if self._plan.tasks[entry.stage, entry.name].up_to_date else "waiting"

    def _fail(self, number: int, fields: dict[str, Any]) -> None:
        beat = Heartbeat.read(self._log(number))
        if beat and beat.succeeded and fields["indent"]:  # another job of its group failed
            self._end(number, state="done", ended=beat.time)
            return
        cause = " ".join(filter(None, [beat.cause if beat else None, fields["rule_msg"]]))
        if not cause and beat and not beat.succeeded:
            cause = "It was stopped or killed."
        cause = cause or self._errors.get(fields["thread"], "See Snakemake's log.")
        failures = self._journal.entries[number].failures + 1
        self._journal.note(number, state="failed", cause=cause.strip(), failures=failures)

    def _end(self, number: int, **change: object) -> None:
        self._journal.note(number, **change)
        self._forget_heartbeat(number)

    def _forget_heartbeat(self, number: int) -> None:
        with suppress(OSError):
            self._log(number).with_suffix(HEARTBEAT_SUFFIX).unlink()

    def _log(self, number: int) -> Path:
        return self._journal.folder / self._journal.entries[number].log
