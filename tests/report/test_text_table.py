"""Tables as LaTeX."""

from pacssl.report.text_table import Row, Section, TextTable, escape_latex, render_latex


def test_latex_keeps_every_entry_of_a_table_that_it_splits():
    header = [(f"Setting {column}",) for column in range(20)]
    rows = [Row([f"{1000 + line}.{100 + column}" for column in range(20)]) for line in range(70)]
    code = render_latex(TextTable("wide", "Wide", header, [Section(("All",), rows)], []))
    assert code.count(r"\begin{tabular}") > 2
    assert all(code.count(text) == 1 for one in rows for text in one.texts[1:])


def test_latex_has_minus_signs_and_leaves_hyphens():
    assert escape_latex("-0.25, 3.00e-4, -inf") == "$-$0.25, 3.00e$-$4, $-$inf"
    assert "$" not in escape_latex("Top-1 on CIFAR-10, run-3e-4-s0")
