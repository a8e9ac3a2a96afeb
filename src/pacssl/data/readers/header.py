"""The columns of a table of predictions, by the titles in its header."""

from collections import Counter
from pathlib import Path

from pacssl.data.readers.column import Column
from pacssl.data.readers.formats import read_grids
from pacssl.data.readers.grid import DELIMITERS, SAMPLE, Lines
from pacssl.data.readers.label_column import FEW
from pacssl.data.readers.listing import IMAGE_SUFFIXES, WORKBOOK_SUFFIXES
from pacssl.data.readers.titles import (
    PREDICTION_WORD,
    SCORE_WORD,
    called,
    has_word,
    is_label_title,
)
from pacssl.data.source import some
from pacssl.utils.errors import InputError

NEEDED = (
    "It needs the columns `label` and `prediction`, or `label` and each class's probability. Name "
    "other columns with `--label-column` and `--prediction-column`."
)


def titled_columns(
    path: Path, named: list[str | None]
) -> tuple[dict[str, Column], tuple[str, ...]]:
    """The filled columns by their titles, and the titles of those that hold lists."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")

    def fit(rows: Lines) -> tuple[int, int]:
        widths = Counter(len(row) for row in rows.values() if len(row) > 1)
        return _header(rows, named)[1], max(widths.values(), default=0)

    grids = [grid for grid in read_grids(path, fit, DELIMITERS.strip(" ")) if len(grid.lines)]
    grids = [grid for grid in grids if _header(grid.rows(SAMPLE), named)[1] > 1] or grids
    if len(grids) > 1:
        parts = some([grid.part for grid in grids])
        raise InputError(f"{path} has several tables ({parts}). Save the one you mean by itself.")
    if not grids:
        raise InputError(f"{path} has no rows. {NEEDED}")
    head = grids[0].rows(SAMPLE)
    line = 0 if grids[0].titles else _header(head, named)[0]
    header = grids[0].titles or head.get(line, [])
    filled = [at for at, title in enumerate(header) if title]
    for title, count in Counter(header[at].casefold() for at in filled).most_common(1):
        if count > 1:
            raise InputError(f"{path} has {count} columns called {title}.")
    body = grids[0].below(line, header, keys=filled)
    if not len(body.lines):
        raise InputError(f"{path} has no rows below its titles. {NEEDED}")
    if line and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        for overlong in body.lines[body.filled(filled[-1] + 1)][:1]:
            raise InputError(f"Line {overlong} of {path} has more cells than there are titles.")
    columns = zip(body.titles or [], map(Column, body.columns), strict=True)
    own = set(header)
    return {t: x for t, x in columns if t in own or x.share_matching(".")}, body.lists


def _header(rows: Lines, named: list[str | None]) -> tuple[int, int]:
    """The line of the titles, or 0, and how many of them are known. Other lines may stand above."""
    counts = Counter(cell for row in rows.values() for cell in row)
    wanted = [name for name in named if name and not name.isdecimal()]

    def known(cell: str) -> bool:
        if cell.lower().endswith(IMAGE_SUFFIXES):  # such as `output/gt_7.png`
            return False
        meant = is_label_title(cell) or has_word(PREDICTION_WORD, cell)
        return meant or has_word(SCORE_WORD, cell) or any(called(x, [cell]) for x in wanted)

    wide = {line: row for line, row in rows.items() if sum(map(bool, row)) > 1}
    widths = Counter(sum(map(bool, row)) for row in wide.values())
    # A class may be called `true` or `target`, and is then on many rows.
    rare = {cell for cell, count in counts.items() if cell and count <= 2 + len(rows) / 10}
    found = {}
    for line, row in list(wide.items())[: 2 * FEW]:
        full = sum(map(bool, row)) >= widths.most_common(1)[0][0] - 1
        found[line] = sum(known(cell) for cell in row if cell in rare), full
    if not found:
        return next(iter(rows), 0), 0
    line = max(found, key=lambda line: (found[line][0] > 0, found[line][1], found[line][0]))
    by_number = any(named) and not wanted  # `--label-column 2` is for a table without titles
    return (0 if by_number and not found[line][0] else line), found[line][0]
