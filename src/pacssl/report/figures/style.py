"""The figures' style, as Matplotlib's rc keys: the defaults, and what a user sets over them."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from matplotlib import RcParams, rc_params_from_file, rcParams
from matplotlib.style import context, library

from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_DEFAULTS: Record = {
    "figure.figsize": (6.5, 8),  # only the width is used: that of a page with margins of one inch
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "savefig.dpi": 170,
    "font.size": 8.5,
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
    "legend.fontsize": "small",
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    # Okabe and Ito's colours: blue, red, green, orange, pink, sky blue, and then grey.
    "axes.prop_cycle": "cycler(color=['#0072B2', '#D55E00', '#009E73', '#E69F00', '#CC79A7', "
    "'#56B4E9', '#555555'])",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
}
# No style sheet changes these.
_FIXED: Record = {
    "pdf.fonttype": 42,  # embedded TrueType, since publishers refuse Type 3 fonts
    "pdf.use14corefonts": False,
    "text.parse_math": False,  # a $ in a user's name does not start a formula
    "axes.formatter.use_mathtext": False,
}


def use_style(style: Record) -> AbstractContextManager[Any]:
    """Return a context in which figures have the default style, changed by the rc keys `style`."""
    return context(["default", _DEFAULTS, style, _FIXED])


def read_style(given: str | Record | list[str | Record]) -> Record:
    """Return the rc keys that the setting `figure_style` sets, checked and as JSON data.

    Each entry is the name of one of Matplotlib's style sheets, the path of one, or a block of keys.
    """
    style: Any = RcParams()  # it checks each value, and its type allows only literal keys
    for entry in given if isinstance(given, list) else [given]:
        for key, value in _read_sheet(entry).items() if isinstance(entry, str) else _dotted(entry):
            if key not in rcParams:
                raise InputError(f"figure_style: Matplotlib has no rc key {key!r}.")
            try:
                style[key] = value
            except (TypeError, ValueError) as error:
                raise InputError(f"figure_style: {error}") from error
    chosen = _DEFAULTS | dict(style)
    if not (2 <= chosen["figure.figsize"][0] <= 50 and 4 <= chosen["font.size"] <= 30):
        raise InputError(
            "figure_style: figure.figsize needs a width of 2 to 50 inches, and font.size must be "
            "4 to 30 points."
        )
    if style.get("text.usetex"):
        raise InputError(
            "figure_style: text.usetex would read the names in a figure as LaTeX. Set it to false. "
            "For the look of Times, set font.family to STIXGeneral."
        )
    return json.loads(json.dumps(dict(style), default=str))


def _read_sheet(name: str) -> RcParams:
    if name in library:
        return library[name]
    if not Path(name).is_file():
        sheets = ", ".join(sheet for sheet in sorted(library) if not sheet.startswith("_"))
        raise InputError(f"figure_style: {name} is no file, and none of these sheets: {sheets}.")
    try:
        return rc_params_from_file(Path(name), fail_on_error=True, use_default_template=False)
    except (OSError, ValueError) as error:
        raise InputError(f"figure_style: {name}: {error}") from error


def _dotted(block: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the keys of nested blocks joined by dots, so that `font: {size: 9}` is `font.size`."""
    for key, value in block.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
