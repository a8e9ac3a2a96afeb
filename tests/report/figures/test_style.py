"""The setting `figure_style`."""

import pytest
from matplotlib import rcParams
from matplotlib.style import library

from pacssl.report.figures.style import read_style, use_style
from pacssl.utils.errors import InputError


def test_later_entries_win_and_keys_may_be_nested(tmp_path):
    (tmp_path / "mine.mplstyle").write_text("font.size: 11\nlines.linewidth: 3")
    with use_style(read_style([str(tmp_path / "mine.mplstyle"), {"font": {"size": 9}}])):
        assert (rcParams["font.size"], rcParams["lines.linewidth"]) == (9, 3)


@pytest.mark.parametrize("name", ["classic", "ggplot", "grayscale", "seaborn-v0_8-paper"])
def test_a_sheet_survives_being_stored_and_keeps_truetype_fonts(name):
    with use_style(read_style(name)):
        changed = {key for key, value in library[name].items() if rcParams[key] != value}
        assert changed <= {"pdf.fonttype"} and rcParams["pdf.fonttype"] == 42


@pytest.mark.parametrize(
    ("style", "message"),
    [
        ("absent.mplstyle", "is no file, and none of these sheets: .*ggplot"),
        ({"font.sise": 9}, "no rc key 'font.sise'"),
        ({"font.size": "big"}, "font.size"),
        ({"figure.figsize": [0, 3]}, "a width of 2 to 50 inches"),
        ({"text.usetex": True}, "would read the names in a figure as LaTeX"),
    ],
)
def test_a_faulty_style_is_refused(style, message):
    with pytest.raises(InputError, match=message):
        read_style(style)
