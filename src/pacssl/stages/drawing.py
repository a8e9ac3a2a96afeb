"""The stage that draws a figure."""

from collections.abc import Sequence

from pacssl.report.drawings import write_figure
from pacssl.stages.gathering import Outline, gathered
from pacssl.stages.running import StageContext
from pacssl.store.records import StageRecord


def make_figure(
    out: StageContext, name: str, outline: Outline, runs: Sequence[StageRecord] = ()
) -> None:
    """Draw one figure."""
    write_figure(gathered(out.study, outline), name, out.files)
