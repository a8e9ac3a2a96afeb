"""Every table that a study has runs for: the papers', and the report's own."""

from pacssl.papers import comparison, paper_a, paper_b
from pacssl.report import certificates
from pacssl.report.layout import TextTable
from pacssl.report.results import Results


def all_tables(results: Results) -> list[TextTable]:
    numbered = sorted([*paper_a.tables(results), *paper_b.tables(results)], key=lambda t: t.name)
    return [*numbered, certificates.table(results), comparison.table(results)]
