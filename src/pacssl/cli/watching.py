"""Show how Snakemake gets on, and keep its own lines in a log."""

import os
import shlex
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pacssl.cli.amounts import counted, rebased
from pacssl.cli.display import Display
from pacssl.cli.supervise import run_snakemake
from pacssl.storage import Record, read_json
from pacssl.study.follower import HANDOVER

_LAST_LINES = 15


@dataclass
class Watched:
    """One run of Snakemake in `out`, which is a path from the user's folder."""

    out: Path
    handover: Record = field(default_factory=dict)
    """Empty if it came to no jobs: after an error, or for an option such as --unlock."""
    display: Display | None = None

    def __post_init__(self) -> None:
        name = f"{time.strftime('%Y-%m-%dT%H%M%S')}.{os.getpid()}.pacssl.log"
        self.log = self.out / ".snakemake" / "log" / name

    @property
    def reported(self) -> bool:
        """Whether the study's report is current."""
        jobs = self.display.jobs if self.display else []
        return any(job.entry.stage == "report" and job.state == "done" for job in jobs)

    def run(self, command: list[str], environment: dict[str, str]) -> int:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch, self.log.open("ab") as log:
            handover, printed = Path(scratch, "handover.json"), Path(scratch, "printed")
            with printed.open("wb") as output:
                environment = environment | {HANDOVER: str(handover)}
                status = run_snakemake(
                    command, environment, output, log, lambda: self._look(handover)
                )
            self._look(handover, last=True, stopped=status >= 128)
            if self.handover:
                log.write(printed.read_bytes())
            elif status < 128:
                print(printed.read_text(errors="replace"), end="")
                _say(rebased(self.log.read_text(errors="replace"), self.out).rstrip())
        if status >= 128:
            _say("Stopped. The same command goes on from the last checkpoints.")
        elif status and self.handover:
            self._explain()
        return status

    def _look(self, handover: Path, last: bool = False, stopped: bool = False) -> None:
        if not self.handover and handover.exists():
            self.handover = told = read_json(handover, "handover")
            _say(*told["changes"], f"Snakemake's log: {self.log}")
            if not told["dry"]:
                _say(*["Nothing to be done."] * (not told["outputs"]))
                self.display = Display(self.out, Path(told["folder"]), bool(told["outputs"]))
        if self.display:
            self.display.refresh(last, stopped)

    def _explain(self) -> None:
        jobs = self.display.jobs if self.display else []
        if failed := sum(job.state == "failed" and job.entry.failures > 0 for job in jobs):
            folder = shlex.quote(str(self.out / self.handover["folder"]))
            _say(f"{counted(failed, 'job')} failed. For the causes: pacssl status {folder}")
        else:
            lines = self.log.read_text(errors="replace").splitlines()[-_LAST_LINES:]
            _say("Snakemake failed. Its log ends:", *(rebased(line, self.out) for line in lines))


def _say(*lines: str) -> None:
    with suppress(OSError):  # a closed pipe is no reason to leave the jobs
        sys.stderr.writelines(f"{line}\n" for line in lines)
