"""Every figure is written with its caption, whatever the study holds."""

import pytest
from matplotlib.text import Text
from PIL import Image
from report.synthetic import AWKWARD, run, write_study

from pacssl.report.figures.style import use_style
from pacssl.report.results import read_results
from pacssl.stages.drawing import DRAWINGS, write_figure


@pytest.mark.parametrize("status", ["complete", "missing"])
def test_all_figures_are_written_even_with_nothing_to_show(tmp_path, status):
    one = run(alpha=1, status=status, loss_title=AWKWARD, values={f"own.{AWKWARD}": 2.0})
    results = read_results(write_study(tmp_path, [one], title=AWKWARD, budget="Few_epochs."))
    for name in DRAWINGS:
        png, pdf, caption = (tmp_path / f"{name}.{end}" for end in ("png", "pdf", "caption.tex"))
        write_figure(results, name, [png, pdf, caption], {"figure.figsize": [3.3, 2]})
        with Image.open(png) as image:
            assert image.width / image.info["dpi"][0] == pytest.approx(3.3, abs=0.01)
            assert ("Few_epochs." in image.info["Description"]) == (status == "complete")
        assert (r"Few\_epochs." in caption.read_text("ascii")) == (status == "complete")
        assert b"/FontFile2" in pdf.read_bytes() and b"/Type3" not in pdf.read_bytes()


@pytest.mark.parametrize("name", DRAWINGS)
def test_a_figure_has_labelled_axes_and_legible_type_but_no_notes(tmp_path, name):
    results = read_results(write_study(tmp_path, [run(alpha=1)]))
    with use_style({}):
        figure = DRAWINGS[name](results).figure
    texts = [text for text in figure.findobj(Text) if text.get_text()]
    assert figure.axes[-1].get_xlabel() and min(text.get_fontsize() for text in texts) >= 7
    assert figure.axes[0].get_ylabel() or name in ("bounds", "sigma")  # their rows have names
    assert not any(word in text.get_text() for text in texts for word in ("Demo-sized", "peak"))
