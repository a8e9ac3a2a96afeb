"""Draw one figure."""

from collections.abc import Sequence

from pacssl.papers.drawings import write_figure
from pacssl.stages.gathering import Outline, gathered
from pacssl.stages.running import Output
from pacssl.store.records import Stored


def run(out: Output, name: str, outline: Outline, runs: Sequence[Stored] = ()) -> None:
    write_figure(gathered(out.study, outline), name, out.files)
