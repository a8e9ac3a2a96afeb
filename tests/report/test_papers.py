"""The values that the papers print."""

import pytest

from pacssl.report.papers import read_paper_facts, read_printed_rows


def test_printed_values_fit_their_columns_and_corrections():
    for line in read_printed_rows():
        values, corrected = line["printed"].split(), line["corrected"].split()
        assert len(values) == len(read_paper_facts()["columns"][line["columns"]])
        assert len(corrected) in (0, len(values))
        if corrected and line["quantity"].startswith("test_"):
            expected = [float(value) * 39 / 40 for value in values]
            assert list(map(float, corrected)) == pytest.approx(expected, abs=6e-4)
