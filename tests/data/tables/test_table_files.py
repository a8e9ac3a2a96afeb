"""Loading delimited text, which Arrow splits if it is regular and the `csv` module if not."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pacssl.data.tables.table_files import load_tables

PIECES = st.sampled_from(["a", "é", "NA", "07", " ", '"', '"b,c"', '""', "\t", "# ", ",", "\n"])
CELLS = st.lists(PIECES, max_size=3).map("".join)
ROWS = st.lists(st.tuples(CELLS, CELLS).map(",".join), max_size=3)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(ROWS, st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_the_rows_are_those_of_the_csv_module(tmp_path_factory, rows, end, closed):
    text = end.join(["x,y", *rows]) + end * closed
    (file := tmp_path_factory.getbasetemp() / "table.csv").write_bytes(text.encode("utf-8-sig"))
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    expected = {
        (reader.line_num, place): cell.strip()
        for row in reader
        for place, cell in enumerate(row)
        if cell.strip() and not row[0].startswith("# ")
    }
    (table,) = load_tables(file, lambda rows: (0, 0), delimiters=",")
    rows = table.head()
    cells = {(line, place): x for line, row in rows.items() for place, x in enumerate(row) if x}
    assert cells == expected


@pytest.mark.parametrize(
    "content", ["label;p\n\na b;0,5\n", 'label,p\n\na b,"0,5"\n', "label\tp\r\n\t\r\na b\t0,5"]
)
def test_the_delimiter_with_the_best_score_is_taken(root, content):
    (root / "t.csv").write_bytes(content.encode("utf-8-sig"))
    (table,) = load_tables(root / "t.csv", lambda rows: (len(rows[1]), 0))
    assert table.head() == {1: ["label", "p"], 3: ["a b", "0,5"]}
