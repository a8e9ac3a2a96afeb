"""What Snakemake made of the arguments of `pacssl run`, which therefore need not plan."""

from pathlib import Path

from pydantic import BaseModel

from pacssl.utils.storage import Record, write_text

HANDOVER = "PACSSL_HANDOVER"
"""Names the file, which is a temporary one."""


class Handover(BaseModel):
    dry: bool = False
    begun: bool = False
    """It came to the jobs. After an error, or for an option such as --summary, it does not."""
    idle: bool = False
    """There are none."""
    folder: str = ""
    notices: list[str] = []
    refusal: str = ""
    """What is wrong with the config or the data."""
    locked: bool = False
    config: Record = {}
    logs: list[str] = []
    """Of the jobs that a dry run lists."""

    @classmethod
    def read(cls, path: Path) -> "Handover":
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json())
