"""Write one table."""

from collections.abc import Sequence

from pacssl.papers.paper_tables import write_table
from pacssl.stages.gathering import Outline, gathered
from pacssl.stages.running import Output
from pacssl.store.records import Stored


def run(out: Output, name: str, outline: Outline, runs: Sequence[Stored] = ()) -> None:
    write_table(gathered(out.study, outline), name, out.files)
