"""What Snakemake was asked to do in a study, and what has become of each job.

The first line of the file lists the jobs, and each later one is a change to one of them.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from pacssl.store.layout import STAGES
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.progress import HEARTBEAT_SUFFIX, Heartbeat
from pacssl.utils.storage import check_format, with_format, write_text

State = Literal["done", "running", "failed", "waiting"]


@dataclass
class Entry:
    stage: str
    name: str
    record: str
    """From the study's folder, as `log` is."""
    state: State
    log: str
    scheduled: bool = False
    """This run of Snakemake is to do it."""
    weight: float = 0.0
    """Its nominal seconds."""
    kind: str = ""
    """Jobs of one kind take about the same multiple of their weight."""
    started: float | None = None
    ended: float | None = None
    cause: str | None = None
    """Of its latest failure, even if it is being tried again."""
    failures: int = 0
    wanted: bool = True
    """The default target needs it."""
    beat: Heartbeat | None = None
    """While it runs."""

    @property
    def title(self) -> str:
        return f"{self.stage} {self.name}".strip()


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "logs" / "journal.jsonl"
        self.entries: list[Entry] = []
        self._offset = 0

    def begin(self, entries: list[Entry]) -> None:
        self.entries = entries
        head = with_format("journal", {"jobs": [asdict(entry) for entry in entries]})
        write_text(self.path, json.dumps(head) + "\n")

    def note(self, number: int, **change: object) -> None:
        vars(self.entries[number]).update(change)
        # A full disk is the jobs' to report.
        with suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([number, change]) + "\n")

    def snakemakes(self) -> list[Heartbeat]:
        """The live ones that work on this study."""
        beats = map(Heartbeat.read, self.path.parent.glob(f"snakemake-*{HEARTBEAT_SUFFIX}"))
        return [beat for beat in beats if beat and beat.alive]

    def jobs(self) -> list[Entry]:
        if not self.path.exists():
            return list(self._from_records())
        self._read_new_lines()
        jobs = (job for job in self.entries if job.wanted or job.scheduled or job.state == "done")
        return [self._checked(job) if job.state == "running" else job for job in jobs]

    def _checked(self, job: Entry) -> Entry:
        """Snakemake's word alone would miss a kill, and a cluster's queue."""
        if not (beat := Heartbeat.read(self.folder / job.log)):
            return replace(job, state="waiting", started=None)
        if beat.succeeded:
            return replace(job, state="done", ended=beat.time)
        if beat.alive:
            return replace(job, beat=beat)
        last = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(beat.time))
        lost = f"It was killed, or its machine was lost. It was last seen on {beat.host} at {last}."
        return replace(job, state="failed", cause=beat.cause or lost)

    def _read_new_lines(self) -> None:
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                for line in (line for line in file if line.endswith(b"\n")):
                    if self._offset:
                        number, change = json.loads(line)
                        vars(self.entries[number]).update(change)
                    else:
                        head = check_format(json.loads(line), "journal", self.path)
                        self.entries = [Entry(**entry) for entry in head["jobs"]]
                    self._offset += len(line)
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise unreadable_file_error(self.path, error) from error

    def _from_records(self) -> Iterator[Entry]:
        for stage, layout in STAGES.items():
            found = (
                () if layout.presents_results else self.folder.glob(layout.record.format(name="*"))
            )
            for record in sorted(path.relative_to(self.folder) for path in found):
                log = record.with_name(f"{stage}.log")
                yield Entry(stage, record.parent.name, str(record), "done", str(log))


def rebased(text: str, out: Path) -> str:
    """Jobs run in `out`, and name their files from there."""
    own = r"(?<![^\s'\"(=])(?:results|downloads|\.snakemake)/"
    return re.sub(own, lambda found: f"{out / found[0]}/", text)
