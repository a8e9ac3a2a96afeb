"""Fill the marked tables of the README and docs/results.md from results/reference.

Usage: python -m tools.results_page
"""

import re

from tools.publish import PAGES
from tools.reference_tables import TABLES

_BLOCK = re.compile(r"(<!-- (\w+) ([\w -]+) -->\n).*?(<!-- end -->)", re.S)


def table(name: str, studies: str) -> str:
    rows = TABLES[name](*studies.split())
    heads = list(rows[0])
    lines = [heads, [":--", *["--:"] * (len(heads) - 1)], *(list(row.values()) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def filled(page: str) -> str:
    return _BLOCK.sub(lambda block: block[1] + table(block[2], block[3]) + block[4], page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
