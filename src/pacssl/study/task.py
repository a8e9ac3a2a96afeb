"""One planned job, and whether its stored result is still the one that the plan asks for."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pacssl.storage import Record, digest, read_record, write_text
from pacssl.study.job import record_kind, stamp_of

_LONGEST_ARGUMENT = 8_000


@dataclass(eq=False)
class Task:
    stage: str
    files: list[Path]
    """The stage's record, then the other outputs that later stages read, the largest last."""
    settings: Record
    inputs: dict[str, "Task"]
    code: str
    keep: bool = False
    """Accept the stored result, whichever code made it."""

    @cached_property
    def stored(self) -> Record | None:
        if not self.files[0].exists():
            return None
        record = read_record(self.files[0], record_kind(self.stage))
        return {"checksum": record["checksum"], **record["provenance"]}

    @cached_property
    def stamp(self) -> str:
        code = self.stored["code"] if self.keep and self.stored else self.code
        return stamp_of(self.settings, code, {k: task.stamp for k, task in self.inputs.items()})

    @cached_property
    def current(self) -> bool:
        """The stored result has the planned stamp, and was made from the inputs as they are now."""
        if not self.stored or self.stored["stamp"] != self.stamp:
            return False
        if self.stage == "certificate" and not self.files[-1].exists():
            return False
        return all(
            task.current and task.stored["checksum"] == self.stored["inputs"][label]
            if task.stored
            else task.stage == "data"  # decoded images may be deleted to save space
            for label, task in self.inputs.items()
        )

    @cached_property
    def settled(self) -> bool:
        """Current, with no file missing here or upstream: file times can then be ignored."""
        upstream = (task.settled for task in self.inputs.values() if task.stage != "data")
        return self.current and all(file.exists() for file in self.files) and all(upstream)

    def argument(self, scratch: Path) -> str:
        """What the stage's script is told: JSON, or a file of it if a shell could not take it."""
        inputs = {label: str(task.files[0]) for label, task in self.inputs.items()}
        task = {"output": str(self.files[0]), "settings": self.settings, "inputs": inputs}
        text = json.dumps(task, sort_keys=True)
        if len(text) <= _LONGEST_ARGUMENT:
            return text
        path = scratch / f"{digest(text)}.json"
        if not path.exists():
            write_text(path, text)
        return str(path)
