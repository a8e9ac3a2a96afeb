"""What the tables of the docs share: reading a published study, and showing a bound."""

from decimal import ROUND_CEILING, Decimal

from pacssl.report.results import Results, read_results
from tools.publish import REFERENCE

Row = dict[str, str]
"""The texts of a row, by the headings of their columns."""


def read_study(name: str) -> Results:
    """Return the results of a published study."""
    return read_results(REFERENCE / name)


def round_up(bound: float, places: int = 4) -> str:
    """Return a bound as text that is no lower than it."""
    return str(Decimal(bound).quantize(Decimal(10) ** -places, ROUND_CEILING))


def bold(bound: float) -> str:
    """Return a certificate as the docs show it: rounded up, and in bold."""
    return f"**{round_up(bound)}**"
