"""The stage that writes a table. It imports no figure, so it needs no matplotlib."""

from collections.abc import Sequence

from pacssl.report.paper_tables import write_table
from pacssl.stages.gathering import Outline, gathered
from pacssl.stages.running import StageContext
from pacssl.store.records import StageRecord


def make_table(
    out: StageContext, name: str, outline: Outline, runs: Sequence[StageRecord] = ()
) -> None:
    """Write one table."""
    write_table(gathered(out.study, outline), name, out.files)
