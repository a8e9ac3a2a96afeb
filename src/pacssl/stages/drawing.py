"""The stage that draws a figure."""

from collections.abc import Sequence

from pacssl.report.drawings import write_figure
from pacssl.stages.gathering import Outline, gathered
from pacssl.stages.running import Output
from pacssl.store.records import Stored


def make_figure(out: Output, name: str, outline: Outline, runs: Sequence[Stored] = ()) -> None:
    """Draw one figure."""
    write_figure(gathered(out.study, outline), name, out.files)
