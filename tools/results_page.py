"""Fill the marked tables of the README and of docs/results.md from results/reference.

A table stands between the comments `<!-- NAME STUDY... -->` and `<!-- end -->`, where NAME is a key
of `reference_tables.TABLES`.

Usage: python -m tools.results_page
"""

import re

from tools.publish import PAGES
from tools.reference_tables import TABLES

_BLOCK = re.compile(r"<!-- (?P<name>\w+) (?P<studies>[\w -]+) -->\n.*?<!-- end -->", re.S)


def fill_tables(page: str) -> str:
    """Return the text of a page with each of its marked tables made afresh."""
    return _BLOCK.sub(lambda block: _make_block(block["name"], block["studies"]), page)


def _make_block(name: str, studies: str) -> str:
    rows = TABLES[name](*studies.split())
    header = list(rows[0])
    lines = [header, [":--", *["--:"] * (len(header) - 1)], *(list(row.values()) for row in rows)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"<!-- {name} {studies} -->\n{table}<!-- end -->"


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(fill_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
