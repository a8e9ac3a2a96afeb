"""A printed bound is never smaller than the bound."""

from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from pacssl.report.formatting import format_confidence, format_number


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False), st.booleans())
def test_a_printed_bound_is_never_below_the_bound(value, percent):
    assert Decimal(format_number(value, True, percent)) / (100 if percent else 1) >= Decimal(
        repr(value)
    )


def test_rounding_adds_no_more_than_it_must():
    assert [format_number(x, up=True) for x in (0.1, 0.10001, -0.10009, -1e-9, 254.0001)] == [
        "0.1000", "0.1001", "-0.1000", "0.0000", "254.001",
    ]  # fmt: skip
    assert [format_confidence(delta) for delta in (0.04, 0.1, 1e-6)] == ["96%", "90%", "99.9999%"]
