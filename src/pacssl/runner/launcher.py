"""Run Snakemake, show how it gets on, and keep its own lines in a log."""

import os
import shlex
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from pacssl.config.overrides import with_nested_keys
from pacssl.runner.child import run_snakemake
from pacssl.runner.display import Display
from pacssl.runner.handover import HANDOVER, Handover
from pacssl.runner.journal import Journal, rebased
from pacssl.store.answer import shelve
from pacssl.utils.errors import InputError
from pacssl.utils.progress import SILENCE_SECONDS
from pacssl.utils.text import format_count

_LAST_LINES = 15


class Launcher:
    """For Snakemake in `out`, which is a path from the user's folder."""

    def __init__(self, out: Path, environment: dict[str, str]) -> None:
        self._out, self._environment = out, environment
        name = f"{time.strftime('%Y-%m-%dT%H%M%S')}.{os.getpid()}.pacssl.log"
        self._log = out / ".snakemake" / "log" / name
        self._display: Display | None = None
        self.handover = Handover()

    @property
    def reported(self) -> bool:
        """Whether the study's report is current."""
        jobs = Journal(self._out / self.handover.folder).jobs()
        return any(job.stage == "report" and job.state == "done" for job in jobs)

    def run(self, arguments: list[str]) -> int:
        arguments = list(with_nested_keys(arguments))
        status, printed = self._attempt(arguments)
        for _ in range(2):  # another run may take the lock that this one has cleared
            if not self.handover.locked:
                break
            self._refuse_a_live_lock()
            self._attempt(["--unlock", *arguments])
            status, printed = self._attempt(arguments)
        if self.handover.refusal:
            raise InputError(self.handover.refusal)
        if self.handover.begun or status:
            with self._log.open("a") as log:
                log.write(printed)
        if status >= 128:
            _say("Stopped. The same command goes on from the last checkpoints.")
        elif status:
            self._explain()
        elif not self.handover.begun:  # as for --summary
            print(printed, end="")
            _say(*self._logged())
        return status

    def _attempt(self, arguments: list[str]) -> tuple[int, str]:
        """Its status and its standard output."""
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch, self._log.open("wb") as log:
            handover, printed = Path(scratch, "handover"), Path(scratch, "printed")
            environment = self._environment | {HANDOVER: str(handover)}
            with printed.open("wb") as output:
                status = run_snakemake(
                    arguments, environment, output, log, lambda: self._look(handover)
                )
            self._look(handover, last=True, stopped=status >= 128)
            self.handover = Handover.read(handover)
            return status, printed.read_text(errors="replace")

    def _look(self, file: Path, last: bool = False, stopped: bool = False) -> None:
        if not self.handover.begun and (told := Handover.read(file)).begun:
            self.handover = told
            _say(*told.notices, f"Snakemake's log: {self._log}")
            if told.dry:
                return
            shelve(self._out)
            if told.idle:
                _say("Nothing to be done.")
            else:
                self._display = Display(self._out, told.folder)
        if self._display:
            self._display.refresh(last, stopped)

    def _refuse_a_live_lock(self) -> None:
        folder = self._out / self.handover.folder
        others = [f"process {beat.pid} on {beat.host}" for beat in Journal(folder).snakemakes()]
        for process in psutil.process_iter(["cwd", "cmdline"]):  # one without our logger plugin
            words = {Path(word).name for word in (process.info["cmdline"] or [])[:4]}
            if "snakemake" in words and process.info["cwd"] == str(self._out.resolve()):
                others.append(f"process {process.pid}")
        if others:
            raise InputError(
                f"Another run is at work on {folder}: {others[0]}. Wait for it, or stop it. One on "
                f"another host counts as ended after {SILENCE_SECONDS} seconds of silence."
            )

    def _explain(self) -> None:
        jobs = self._display.jobs if self._display else []
        if failed := sum(job.state == "failed" and job.failures > 0 for job in jobs):
            folder = shlex.quote(str(self._out / self.handover.folder))
            _say(f"{format_count(failed, 'job')} failed. For the causes: pacssl status {folder}")
        else:
            _say(f"Snakemake failed. Its log, {self._log}, ends:", *self._logged()[-_LAST_LINES:])
            _say("Snakemake's own options go after `--`, as in: pacssl run -- --keep-going")

    def _logged(self) -> list[str]:
        return rebased(self._log.read_text(errors="replace"), self._out).splitlines()


def _say(*lines: str) -> None:
    with suppress(OSError):  # a closed pipe is no reason to leave the jobs
        sys.stderr.writelines(f"{line}\n" for line in lines)
