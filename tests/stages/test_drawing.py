"""Every figure is written, whatever the study holds."""

import pytest
from PIL import Image
from report.synthetic import AWKWARD, run, write_study

from pacssl.report.results import read_results
from pacssl.stages.drawing import DRAWINGS, write_figure


@pytest.mark.parametrize("status", ["complete", "missing"])
def test_all_figures_are_written_even_with_nothing_to_show(tmp_path, status):
    write_study(tmp_path, [run(alpha=1, status=status)], title=AWKWARD, budget=AWKWARD)
    for name in DRAWINGS:
        write_figure(read_results(tmp_path), name, [tmp_path / f"{name}.png"])
        with Image.open(tmp_path / f"{name}.png") as image:
            assert image.width / image.info["dpi"][0] == pytest.approx(6.5, abs=0.01)
