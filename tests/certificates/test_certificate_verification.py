"""`verify` on stored records of every version, as they were written and as they might be edited."""

import json
import math
import subprocess
import sys

import pytest
from certificates.stored_records import (
    FIRST,
    SECOND,
    THIRD,
    changed,
    edited,
    places,
    read,
    recomputed,
)

from pacssl.certificates.wording import PREDICTORS, bound_sentence
from pacssl.cli.main import main
from pacssl.evaluation.quantities import quantity

TRAINED = {
    1: next(FIRST.glob("results/finished/runs/*/certificates")),
    2: SECOND / "vicreg",
}


def test_stored_records_verify_without_torch():
    """If this fails after a rewording, the old words must stay for the old records."""
    script = "import sys, pacssl.cli.main as m; sys.exit(m.main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "verify", FIRST, SECOND, THIRD]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(b": verified.") == 14 + 19 + 10


@pytest.mark.parametrize("version", TRAINED)
class TestEdits:
    def test_recomputing_changes_nothing(self, version, refusal):
        for name in ("holdout.loss", "certified.loss", "certified.squared_loss"):
            assert not refusal(recomputed(read(TRAINED[version], name)))

    def test_a_changed_predictor(self, version, refusal):
        record = read(TRAINED[version], "certified.loss")
        for predictor in (PREDICTORS["holdout"], "Any network."):
            assert "its predictor" in refusal(record | {"predictor": predictor})

    def test_a_dropped_assumption(self, version, refusal):
        record = read(TRAINED[version], "certified.squared_loss")
        for dropped in record["assumptions"]:
            rest = [text for text in record["assumptions"] if text != dropped]
            assert "its assumptions" in refusal(record | {"assumptions": rest})

    def test_a_million_images(self, version, refusal):
        for path in TRAINED[version].glob("*.json"):
            assert refusal(json.loads(path.read_bytes()) | {"n": 1_000_000}), path.name
        record = read(TRAINED[version], "certified.loss")
        record["n"] *= 1000
        assert "independent terms" in refusal(record)
        record["statistics"]["terms"]["loss_kernel"]["size"] *= 1000
        assert "Monte Carlo statistics of another" in refusal(recomputed(record))

    @pytest.mark.parametrize(("family", "reason"), [("certified", "Monte"), ("drawn", "log ratio")])
    def test_a_renamed_hold_out_record(self, version, family, reason, refusal):
        record = read(TRAINED[version], "holdout.loss") | {"quantity": f"{family}.loss"}
        assert reason in refusal(record)
        assert reason in refusal(record | {"predictor": PREDICTORS[family]})
        if (version, family) == (2, "drawn"):
            record["statistics"]["log_ratio"] = 0.0
            assert "its family" in refusal(recomputed(record))

    def test_a_posterior_without_its_costs(self, version, refusal):
        record = read(TRAINED[version], "certified.squared_loss") | {"kl": 0.0}
        for term in record["statistics"]["terms"].values():
            term["monte_carlo"] = None
        assert "leaves out the Monte Carlo error" in refusal(recomputed(record))
        assert refusal(recomputed(record | {"quantity": "holdout.squared_loss"}))

    def test_more_draws_than_were_made(self, version, refusal):
        record = read(TRAINED[version], "certified.loss")
        record["statistics"]["terms"]["loss_kernel"]["monte_carlo"]["draws"] *= 100
        assert "number of draws" in refusal(recomputed(record))

    @pytest.mark.parametrize("high", [1.0, 1.2, 2.0])
    def test_a_shrunk_range(self, version, high, refusal):
        record = read(TRAINED[version], "certified.squared_loss")
        record["statistics"]["terms"]["centre_distance"]["high"] = high
        assert "centre_distance" in refusal(recomputed(record))
        subject = record["claim"].partition(", ")[2].rpartition(" is at most")[0]
        negative = {"bound": -0.357, "claim": bound_sentence(record["delta"], subject, -0.357)}
        assert "centre_distance" in refusal(record | negative)
        if version == 2:
            record["statistics"]["norms"]["centre_distance"] = math.sqrt(high) - 1
            assert "centre_distance" in refusal(recomputed(record))

    def test_a_shrunk_range_of_the_loss(self, version, refusal):
        record = read(TRAINED[version], "certified.loss")
        record["statistics"]["terms"]["loss_kernel"]["high"] -= 1
        assert "not scaled to its range" in refusal(recomputed(record))

    @pytest.mark.parametrize("key", ["bound", "kl", "delta"])
    def test_a_smaller_number(self, version, key, refusal):
        record = read(TRAINED[version], {1: "certified.top1_error", 2: "certified.loss"}[version])
        assert "its statistics give" in refusal(record | {key: record[key] * (1 - 1e-4)})

    def test_an_added_key(self, version, refusal):
        record = read(TRAINED[version], "holdout.loss") | {"holds_for": "every data set"}
        assert "unknown key" in refusal(record, reseal=False)

    def test_another_version(self, version, refusal):
        record = read(TRAINED[version], "holdout.loss")
        assert refusal(record | {"format_version": 3 - version})
        assert refusal(record | {"format_version": 3}, reseal=False)
        assert "format version" in refusal(record | {"format_version": 5})


def test_an_assumption_cannot_be_dropped_with_what_states_it(refusal):
    record = read(TRAINED[2], "drawn.probe_supje")
    record["statistics"] |= {"method": "rate", "class_counts": []}
    assert "counts the classes" in refusal(
        recomputed(record | {"quantity": "drawn.probe_squared_loss"})
    )


SWEPT = [
    *(TRAINED[1] / f"{name}.json" for name in ("certified.top1_error", "holdout.top1_error")),
    FIRST / "certify" / "holdout.loss.json",
    *sorted(SECOND.glob("vicreg/[cd]*.json")),
    *(next(SECOND.glob(f"{folder}/*.json")) for folder in ("bets", "frozen", "own-loss")),
    *(SECOND / "simclr" / f"{name}.json" for name in ("certified.mcdiarmid", "drawn.loss")),
]


def idle(record, path):
    """Whether a place says nothing about this record's claim."""
    statistics, name = record["statistics"], record["quantity"].partition(".")[2]
    if path[0] != "statistics":
        return path[0] in ("provenance", "seal")
    if path[1] in ("dim", "batch_size", "loss", "own_loss", "measured_batch", "pivot"):
        used = {"loss": ("dim", "loss", "own_loss", "pivot"), "mcdiarmid": ("loss", "batch_size")}
        own = statistics.get("own_loss") and path[1] in ("loss", "pivot")  # its ranges count
        return own or path[1] not in used.get(name, ())
    if path[1:3] == ("tally", "rows") and path[-1] == 2:  # the size of groups without an error
        return not statistics["tally"]["rows"][path[3]][0]
    if path[1:3] == ("about", "views"):
        return not quantity(name).augmented
    # The guessed variance may leave the rates at their cap, and McDiarmid's bound takes no spread.
    return path[-1] == "variance" or (name, path[-1]) == ("mcdiarmid", "spread_scatter")


@pytest.mark.parametrize("path", SWEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_change_to_any_leaf_that_matters_is_refused(path, refusal):
    record = json.loads(path.read_bytes())
    leaves = [(place, v) for place, v in places(record) if not isinstance(v, dict | list)]
    matters = [(place, value) for place, value in leaves if not idle(record, place)]
    passed = [
        p
        for p, value in matters
        if not refusal(edited(record, p, changed(value)), p != ("format",))
    ]
    assert len(matters) > 15 and not passed


def test_the_seal_shows_a_change_to_any_leaf(refusal):
    record = read(SECOND / "frozen", "holdout.top1_error")
    for place, value in places(record):
        assert refusal(edited(record, place, changed(value)), reseal=False), place


@pytest.mark.parametrize("path", [SWEPT[2], SECOND / "own-loss/drawn.loss.json"], ids=["1", "2"])
def test_no_malformed_record_gives_a_traceback(path, refusal):
    record = json.loads(path.read_bytes())
    for place, _ in places(record):
        if place[0] != "provenance" or len(place) <= 2:
            for value in (..., None, [[]], 10**400):
                refusal(edited(record, place, value), reseal=False)


@pytest.mark.parametrize("warnings", [5, [["a"]], "text", ["\ud800"]])
def test_malformed_warnings_are_refused(warnings, refusal):
    record = edited(read(TRAINED[1], "holdout.loss"), ("provenance", "warnings"), warnings)
    assert "malformed" in refusal(record)


def test_verify_names_what_it_cannot_read(tmp_path, capsys):
    files = {"cut": '{"format": ', "deep": "[" * 10**5, "long": "1" * 5000, "list": "[]"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    reasons = {"cut": "damaged", "deep": "damaged", "long": "long", "list": "not a pacssl"}
    for name, reason in (reasons | {"none": "not exist", "": "holds no"}).items():
        assert main(["verify", str(tmp_path / name)]) == 1
        output = capsys.readouterr()
        assert reason in output.err and not output.out


def test_verify_imports_no_code_that_a_record_names(tmp_path, monkeypatch, refusal):
    mark, name = tmp_path / "mark", "leaves_a_mark:Spread"
    (tmp_path / "leaves_a_mark.py").write_text(f"open({str(mark)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    text = (SECOND / "own-loss" / "drawn.loss.json").read_text(encoding="utf-8")
    own = json.loads(text.replace("own:Spread", name))
    assert own["statistics"]["loss"]["name"] == name and not refusal(own)
    assert refusal(edited(own, ("statistics", "own_loss"), None))
    for record in (own, read(TRAINED[1], "certified.loss"), read(TRAINED[2], "drawn.loss")):
        for key in ("loss", "augment", "encoder"):
            refusal(edited(record, ("provenance", "measurement", "recipe", key, "name"), name))
        refusal(edited(record, ("statistics", "loss"), {"name": name}))
    assert not mark.exists()
    __import__("leaves_a_mark")
    assert mark.exists()
