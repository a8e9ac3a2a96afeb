"""Write every table that a study has runs for, in three formats."""

from pacssl.report import latex, plaintext
from pacssl.report.layout import TextTable
from pacssl.report.results import Results
from pacssl.storage import write_text

FORMATS = {"csv": plaintext.as_csv, "md": plaintext.as_markdown, "tex": latex.render}


def write_tables(results: Results, shown: list[TextTable]) -> None:
    tables = {table.name: table for table in shown}
    for suffix, render in FORMATS.items():
        for name, table in tables.items():
            write_text(results.folder / "tables" / f"{name}.{suffix}", render(table))
        # A table left by an earlier grid would pass for a current one.
        for path in (results.folder / "tables").glob(f"[ab][2-6].{suffix}"):
            if path.stem not in tables:
                path.unlink()
