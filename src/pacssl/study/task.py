"""One planned job, and whether its stored result is still the one that the plan asks for."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pacssl.storage import Record
from pacssl.study.archive import weights_of
from pacssl.study.fingerprint import stage_code
from pacssl.study.places import STAGES, noted_manifest
from pacssl.study.records import Stored, read_stored


@dataclass(eq=False)
class Task:
    stage: str
    name: str
    record: Path
    settings: Record
    related: dict[str, "Task"] = field(repr=False)
    """The tasks that it could read, by label. Its rule says which it does."""
    any_code: bool = False
    """Accept the stored result, whichever code made it."""
    original: "Task | None" = field(default=None, repr=False)
    """The same training with a multiple of the loss, whose result it takes."""

    @property
    def rule(self) -> str:
        return f"twin_{self.stage}" if self.original else self.stage

    @property
    def originals(self) -> dict[str, "Task"]:
        """By stage: its original, and the prior that this started from."""
        if not self.original:
            return {}
        return {"prior": self.original.related["prior"], self.stage: self.original}

    @property
    def files(self) -> list[Path]:
        return [self.record, *(self.record.with_name(name) for name in STAGES[self.stage].beside)]

    @property
    def trains(self) -> bool:
        """Whether making its result takes a training of its own."""
        return STAGES[self.stage].trains and not self.original

    @cached_property
    def code(self) -> dict[str, str] | None:
        return None if self.any_code else stage_code(self.stage, self.settings)

    @cached_property
    def stored(self) -> Stored | None:
        paths = [self.record, *([noted_manifest(self.record)] if self.stage == "data" else [])]
        return next((read_stored(path, self.stage) for path in paths if path.exists()), None)

    @property
    def sources(self) -> dict[str, "Task"]:
        """The tasks that the stored result was made from."""
        labels = self.stored.provenance.inputs if self.stored else {}
        return {label: self.related[label] for label in labels if label in self.related}

    @cached_property
    def changes(self) -> list[str]:
        """In words, why the stored result will not do."""
        if not self.stored:
            return []
        inputs = {label: task.stored for label, task in self.sources.items() if task.stored}
        outdated = sorted(
            {i.partition("/")[0] for i in self.stored.outdated_inputs(self.stage, inputs)}
        )
        # Decoded images may be deleted to save space.
        files = {*self.files, *([weights_of(self.record)] if self.stored.weights_file else [])}
        lost = [file.name for file in sorted(files) if self.stage != "data" and not file.exists()]
        return [
            *self.stored.changes(self.settings, self.code),
            *(f"its input {stage} changed" for stage in outdated),
            *(f"{name} is missing" for name in lost),
        ]

    @cached_property
    def settled(self) -> bool:
        """Nothing has changed, here or upstream."""
        upstream = (task.settled for task in self.sources.values())
        return bool(self.stored) and not self.changes and all(upstream)
