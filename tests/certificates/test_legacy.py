"""Each format version has words of its own, and verifies only with those."""

import re

import pytest
from certificates.senders import ASKED, issued, senders
from certificates.stored_records import THIRD, read, recomputed, stored

from pacssl.certificates.evidence import Attempt, ClaimContext
from pacssl.certificates.population import Population


@pytest.mark.parametrize("name", ["abstention", "answered_error", "miss_rate", "set_miss"])
def test_version_3_and_version_4_do_not_take_each_others_words(name, refusal):
    old = read(THIRD, f"holdout.{name}")
    new = recomputed(old | {"format_version": 4})
    assert "softmax chance" in old["claim"] and "softmax probabilit" in new["claim"]
    assert not refusal(old) and not refusal(new)
    assert refusal(old | {"format_version": 4}) and refusal(new | {"format_version": 3})


def test_new_records_use_the_usual_terms_and_version_3_keeps_its_own():
    context = ClaimContext(population=Population(leaked_images=2))
    records = issued(senders(1).predictions(0, 600, 200), context, attempt=Attempt(), **ASKED)

    def coined_words(record):
        text = str([record[key] for key in ("claim", "predictor", "assumptions", "ledger")])
        return set(re.findall(r"\b(try|tries|trial|chances|faults|softmax chance)\b", text))

    new = [stored(record) for record in records.values()]
    old = [recomputed(record | {"format_version": 3}) for record in new]
    assert not any(map(coined_words, new))
    assert set().union(*map(coined_words, old)) == {
        *("try", "tries", "chances", "faults", "softmax chance")
    }


@pytest.mark.parametrize("key", ["n", "delta", "family", "context"])
def test_statistics_cannot_restate_a_field_under_its_python_name(key, refusal):
    record = read(THIRD, "holdout.top1_error")
    values = record | {"family": "holdout", "context": record["statistics"]["about"]}
    record["statistics"][key] = values[key]
    assert "malformed" in refusal(record)
