"""Write every table that a study has runs for, in three formats."""

from pathlib import Path

from pacssl.report import certificates, comparison, latex, paper_a, paper_b, plaintext
from pacssl.report.layout import Table
from pacssl.report.results import Study, load
from pacssl.storage import write_text

FORMATS = {"csv": plaintext.as_csv, "md": plaintext.as_markdown, "tex": latex.render}


def all_tables(study: Study) -> list[Table]:
    return [
        *sorted([*paper_a.tables(study), *paper_b.tables(study)], key=lambda table: table.name),
        certificates.table(study),
        comparison.table(study),
    ]


def write_tables(study: Path) -> None:
    tables = {table.name: table for table in all_tables(load(study))}
    for suffix, render in FORMATS.items():
        for name, table in tables.items():
            write_text(study / "tables" / f"{name}.{suffix}", render(table))
        # A table left by an earlier grid would pass for a current one.
        for path in (study / "tables").glob(f"[ab][2-6].{suffix}"):
            if path.stem not in tables:
                path.unlink()
