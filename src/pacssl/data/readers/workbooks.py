"""The sheets of an Excel or OpenDocument workbook."""

import zipfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from xml.parsers import expat

from pacssl.data.readers.grid import COMMENT, Grid
from pacssl.data.source import as_text

Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and the column of its first cell and of its last."""


def sheets(file: Path) -> list[Grid]:
    """A cell that is merged down a column fills its rows."""
    from python_calamine import CalamineWorkbook

    grids = []
    is_ods = file.suffix.lower() == ".ods"  # whose merged cells calamine does not report
    merged = _merged_in_ods(file) if is_ods else {}
    with CalamineWorkbook.from_path(file) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
            cells = [list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            ranges = merged.get(name) if is_ods else sheet.merged_cell_ranges
            for (top, left), (bottom, _) in ranges or ():
                for row in cells[top + 1 : bottom + 1]:
                    row[left : left + 1] = cells[top][left : left + 1]
            rows = ((n, row) for n, row in enumerate(cells, 1) if row and row[0][:2] != COMMENT)
            grids.append(replace(Grid.of(rows, file), part=name * (len(book.sheet_names) > 1)))
    return grids


def _merged_in_ods(file: Path) -> dict[str, list[Range]]:
    """By sheet. In OpenDocument, one element may stand for several equal rows or cells."""
    ranges: dict[str, list[Range]] = defaultdict(list)
    sheet, row, next_row, column = "", 0, 0, 0

    def visit(tag: str, attributes: dict[str, str]) -> None:
        nonlocal sheet, row, next_row, column

        def number(of: str) -> int:
            return int(attributes.get(f"table:number-{of}", 1))

        if tag == "table:table":
            sheet, next_row = attributes.get("table:name", ""), 0
        elif tag == "table:table-row":
            row, next_row, column = next_row, next_row + number("rows-repeated"), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            if (height := number("rows-spanned")) > 1:
                ranges[sheet].append(((row, column), (row + height - 1, column)))
            column += number("columns-repeated")

    parser = expat.ParserCreate()
    parser.StartElementHandler = visit
    with zipfile.ZipFile(file) as book, book.open("content.xml") as content:
        parser.ParseFile(content)
    return ranges
