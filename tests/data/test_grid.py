"""Regular text is split by Arrow and all other by the `csv` module, which must agree."""

import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from pacssl.data.readers.grid import delimited

PIECES = st.sampled_from(["a", "é", "NA", "07", " ", '"', '"b,c"', '""', "\t", "# ", ",", "\n"])
CELLS = st.lists(PIECES, max_size=3).map("".join)
ROWS = st.lists(st.tuples(CELLS, CELLS).map(",".join), max_size=3)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(ROWS, st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_the_rows_are_those_of_the_csv_module(tmp_path_factory, rows, end, closed):
    text = end.join(["x,y", *rows]) + end * closed
    (file := tmp_path_factory.getbasetemp() / "grid.csv").write_bytes(text.encode("utf-8-sig"))
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    expected = {
        (reader.line_num, place): cell.strip()
        for row in reader
        for place, cell in enumerate(row)
        if cell.strip() and not row[0].startswith("# ")
    }
    found = delimited(file, lambda rows: (0, 0), ",").rows()
    cells = {(line, place): x for line, row in found.items() for place, x in enumerate(row) if x}
    assert cells == expected
