"""What Snakemake was asked to do in a study, and what has become of each job.

The first line of the file lists the jobs, and each later one is a change to one of them.
"""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pacssl.errors import InputError
from pacssl.storage import Record, checked, labelled, unreadable, write_text

JOURNAL = Path("logs/journal.jsonl")
"""Snakemake's own pulse lies beside it."""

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

    @property
    def title(self) -> str:
        return f"{self.stage} {self.name}".strip()


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / JOURNAL
        self.entries: list[Entry] = []
        self._offset = 0

    def begin(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        head = labelled("journal", {"jobs": [asdict(entry) for entry in self.entries]})
        write_text(self.path, json.dumps(head) + "\n")

    def note(self, number: int, state: State, cause: str | None = None) -> None:
        entry, now = self.entries[number], time.time()
        times = {"started": now, "ended": None} if state == "running" else {"ended": now}
        failure = {"cause": cause, "failures": entry.failures + 1} if state == "failed" else {}
        change: Record = {"state": state, **times, **failure}
        vars(entry).update(change)
        # A full disk is the jobs' to report.
        with suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([number, change]) + "\n")

    def read(self) -> list[Entry]:
        """Takes in only the lines that are new since the last call."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                for line in (line for line in file if line.endswith(b"\n")):
                    if self._offset:
                        number, change = json.loads(line)
                        vars(self.entries[number]).update(change)
                    else:
                        head = checked(json.loads(line), "journal", self.path)
                        self.entries = [Entry(**entry) for entry in head["jobs"]]
                    self._offset += len(line)
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise unreadable(self.path, error) from error
        return self.entries
