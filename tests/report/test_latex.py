"""Tables and captions as LaTeX."""

import re
import shutil
import subprocess

import pytest
from report.synthetic import AWKWARD, paper_grid, researchers_grid, run, tabulate

from pacssl.report.latex import escape_latex, render_latex
from pacssl.report.text_table import Row, Section, TextTable


def test_latex_keeps_every_entry_of_a_table_that_it_splits():
    header = [(f"Setting {column}",) for column in range(20)]
    rows = [Row([f"{1000 + line}.{100 + column}" for column in range(20)]) for line in range(70)]
    code = render_latex(TextTable("wide", "Wide", header, [Section(("All",), rows)], []), 345)
    assert code.count(r"\begin{tabular}") > 2 and "outside any float" in code
    assert all(code.count(text) == 1 for one in rows for text in one.texts[1:])


def test_latex_has_minus_signs_and_leaves_hyphens():
    assert escape_latex("-0.25, 3.00e-4, -inf") == "$-$0.25, 3.00e$-$4, $-$inf"
    assert "$" not in escape_latex("Top-1 on CIFAR-10, run-3e-4-s0")


def test_a_table_is_one_plain_tabular_with_mean_and_sd_on_one_line(tmp_path):
    code = (tabulate(tmp_path, researchers_grid()) / "a4.tex").read_text("ascii")
    assert re.findall(r"\\begin\{(\w+)", code) == ["tabular"] and "box" not in code
    assert code.count(r"1.2441$\pm$0.0100") == code.count(r"(3.04$\pm$0.04)e$-$4") == 4
    assert code.count("Pretext test loss") == 1  # four such columns fit side by side


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(("options", "width"), [("onecolumn", 345), ("twocolumn", 229)])
def test_every_table_compiles_with_its_caption_and_fits_the_line(tmp_path, options, width):
    long = {"encoder": {"name": "my_package.encoders:" + "Wide" * 20}}
    odd = [run("a:B", loss_title=f"[{AWKWARD}", recipe=long, collapsed=True), run("a:C", recipe={})]
    studies = {"seeds": paper_grid() + paper_grid(seed=1), "own": researchers_grid(), "odd": odd}
    body = []
    for name, runs in studies.items():
        for table in tabulate(tmp_path / name, runs, width, title=AWKWARD).glob("*.csv"):
            path = f"{name}/tables/{table.stem}"
            caption = rf"\caption{{\protect\input{{{path}.caption.tex}}}}"
            body.append(rf"\begin{{table}}{caption}\end{{table}}\noindent\input{{{path}.tex}}")
    text = "\\clearpage\n".join(body)
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\parindent0pt"
    (tmp_path / "all.tex").write_text(f"{preamble}\\begin{{document}}\n{text}\\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "all.log").read_text(errors="replace")
    assert not re.findall(r"Overfull.*|Missing character.*", log)
