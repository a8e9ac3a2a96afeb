"""Hold a bound against a test split, which may come from another source."""

from scipy.special import betainc, ndtr

from pacssl.bounds.classifier import Sample
from pacssl.bounds.evidence import Counts, Tested

_THREE_STANDARD_ERRORS = float(ndtr(-3))


def on_scores(claim: Counts, bound: float, test: Sample) -> Tested | None:
    """By the claim's own test, turned round. Classes share the chance of a false refutation."""
    rows, found = test.against(claim, bound), []
    for name, tally, limit in rows:
        if (rate := tally.rate) is not None:
            p_value = tally.p_value_below(limit) if rate > limit else 1.0
            refutes = p_value <= _THREE_STANDARD_ERRORS / len(rows)
            tested = Tested(value=rate, units=tally.units, refutes=refutes, name=name)
            found.append(((p_value, limit - rate), tested))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def on_error(error: float, units: int, bound: float) -> Tested:
    """By the binomial tail, as if the units were coins, which vary most."""
    errors = error * units
    p_value = float(betainc(errors, units - errors + 1, bound)) if error > bound else 1.0
    return Tested(value=error, units=units, refutes=p_value <= _THREE_STANDARD_ERRORS)
