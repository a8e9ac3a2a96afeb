"""Certifying any classifier, from a table of its predictions or from arrays."""

import numpy as np
import pandas as pd
import pytest
from certificates.senders import ASKED, CLASSES, NAMES, issued, senders
from certificates.stored_records import exact, saved

from pacssl.adapters.tables import SplitPredictions, certify_predictions
from pacssl.certificates.claims import certify
from pacssl.certificates.reading import class_errors
from pacssl.certificates.request import CertificateSettings
from pacssl.cli.main import main
from pacssl.config.data_settings import DataSettings
from pacssl.utils.errors import InputError

NAMED = np.array(CLASSES)
SINGLE = senders(1, count=10**5).draw(np.random.default_rng(0), 600)
GROUPED = senders(13, variety=2).predictions(0, 120)


def table(scores, probabilities=True, prediction=True, prefix=""):
    columns = {"label": NAMED[scores.labels]}
    if prediction:
        columns["prediction"] = NAMED[scores.logits.argmax(axis=1)]
    if probabilities:
        columns |= {prefix + name: scores.probabilities[:, c] for c, name in enumerate(CLASSES)}
    return pd.DataFrame(columns)


@pytest.fixture
def certified(tmp_path):
    def certify_file(frame, asked=None, csv=None, **data):
        frame.to_csv(path := tmp_path / "table.csv", **{"index": False, **(csv or {})})
        asked = CertificateSettings(**asked or {})
        split = SplitPredictions.read(path, asked, DataSettings(name="rows", **data))
        return certify(split.model(), asked)

    return certify_file


@pytest.mark.parametrize(
    ("layout", "csv"),
    [
        ({"probabilities": False}, {"index": True}),
        ({"prediction": False}, {"sep": ";", "decimal": ","}),
        ({"prefix": "p_"}, {"float_format": "%.2f", "encoding": "utf-8-sig"}),
    ],
)
def test_all_rows_certify_with_the_exact_bound(layout, csv, certified, tmp_path):
    frame = table(SINGLE, **layout).assign(
        confidence=SINGLE.probabilities.max(axis=1), said=SINGLE.logits.argmax(axis=1)
    )
    found = certified(frame, csv=csv)
    top1 = found[NAMES[0]]
    assert (top1.n, top1.bound) == (600, exact(SINGLE.wrong))
    assert [row.name for row in class_errors(found[NAMES[1]])] == CLASSES
    assert "labels from the column label of table.csv" in top1.claim and "probe" not in top1.claim
    assert main(["verify", saved(found, tmp_path / "out")]) == 0


def test_the_table_and_the_arrays_give_the_claims_of_the_scores(certified):
    scores, asked = GROUPED.held_out, ASKED | {"max_error": None}
    direct = issued(GROUPED, senders().context, **asked)
    from_table = certified(table(scores).assign(sender=scores.groups), asked, group="Sender")
    arrays = certify_predictions(
        NAMED[scores.labels], scores.probabilities, classes=CLASSES, groups=scores.groups, **asked
    )
    for found in (from_table, arrays):
        assert [(c.n, c.bound) for c in found.values()] == [
            (120, pytest.approx(c.bound)) for c in direct.values()
        ]


def test_only_abstention_sets_rows_aside():
    found = certify_predictions(SINGLE.labels.astype(float), SINGLE.probabilities, max_error=0.15)
    assert 450 < found["holdout.answered_error"].n == found[NAMES[0]].n < 510
    hard = certify_predictions(SINGLE.labels, SINGLE.logits.argmax(1), negative=0, sensitivity=0.9)
    assert hard["holdout.false_alarm"].bound == exact(SINGLE.wrong[SINGLE.labels == 0])
    strict = certify_predictions(SINGLE.labels, SINGLE.labels % 9, negative=0, sensitivity=0.95)
    assert list(strict) == NAMES[:2]


def test_groups_that_are_not_named_are_refused(certified):
    scores = GROUPED.held_out
    files = [f"{group}/{row}.png" for row, group in enumerate(scores.groups)]
    for column, flag in (
        ({"tree": scores.groups}, "group tree"),
        ({"file": files}, "group-pattern"),
    ):
        with pytest.raises(InputError, match=f"--{flag}"):
            certified(table(scores, probabilities=False).assign(**column))
    assert certified(table(scores).assign(file=files), group_pattern="^(.*)/")[NAMES[0]].n == 120
    stated = certified(table(scores).assign(tree=scores.groups), independent=True)
    assert stated[NAMES[0]].n == len(files)


def test_groups_that_share_only_their_errors_are_refused(certified):
    labels, patients = np.random.default_rng(0).integers(2, size=600), np.arange(600) // 10
    frame = pd.DataFrame({"label": labels, "prediction": labels ^ (patients % 3 == 0)})
    with pytest.raises(InputError, match=r"share their errors.*--group patient"):
        certified(frame.assign(patient=[f"P{number}" for number in patients]))


def test_repeated_rows_are_refused_or_count_once(certified):
    named = pd.concat([table(SINGLE).assign(file=[f"{row}.png" for row in range(600)])] * 3)
    for frame in (named, named.drop(columns="file")):
        with pytest.raises(InputError, match="repeat another"):
            certified(frame)
    once = certified(named, copies="group")[NAMES[0]]
    assert (once.n, once.bound) == (600, exact(SINGLE.wrong))


def test_repeats_under_other_file_names_are_refused(certified):
    frame = pd.concat([table(SINGLE)[:40]] * 25).assign(file=[f"{n}.png" for n in range(1000)])
    with pytest.raises(InputError, match="repeat another"):
        certified(frame)


def test_repeats_are_named_before_the_hidden_groups_that_they_cause(certified):
    frame = pd.concat([table(SINGLE)[:40]] * 25)
    frame["file"] = [f"p{row % 40}_{row}.png" for row in range(1000)]
    with pytest.raises(InputError, match="repeat another's probabilities"):
        certified(frame)


def test_a_missing_group_is_named_before_the_splits(certified):
    frame = table(SINGLE).assign(split="train", sender=["", *map(str, range(599))])
    with pytest.raises(InputError, match="sender is empty for 1 image"):
        certified(frame, group="sender")


@pytest.mark.parametrize(("title", "cell"), [("split", "{}"), ("path", "/data/{}/x/{}.png")])
def test_rows_that_trained_or_tuned_the_classifier_do_not_certify(title, cell, certified):
    def marked(*splits):
        cells = [cell.format(splits[row * len(splits) // 600], row) for row in range(600)]
        return table(SINGLE).assign(**{title: cells})

    tested = certified(marked("Train", "val", "test"))[NAMES[0]]
    assert (tested.n, tested.bound) == (200, exact(SINGLE.wrong[400:]))
    for splits in (["train", "val"], ["val"], ["train"]):
        with pytest.raises(InputError, match="`unseen: true`"):
            certified(marked(*splits))
    assert certified(marked("train", "val"), unseen=True)[NAMES[0]].n == 600
    assert certified(marked("test"))[NAMES[0]].n == 600


def test_a_prediction_that_failed_catches_no_positive():
    labels = ["healthy", "ill"] * 500
    failing = ["failed" if row % 10 == 1 else label for row, label in enumerate(labels)]
    asked = {"negative": "healthy", "sensitivity": 0.95}
    assert "holdout.miss_rate" in certify_predictions(labels, labels, **asked)
    assert "holdout.miss_rate" not in certify_predictions(labels, failing, **asked)


@pytest.mark.parametrize(("patients", "rows", "spread"), [(20, 300, 0.06), (4, 300, 0.15)])
def test_large_groups_are_refused_although_they_share_little(patients, rows, spread, certified):
    rng, patient = np.random.default_rng(0), np.arange(patients * rows) // rows
    labels = rng.integers(2, size=len(patient))
    wrong = rng.random(len(patient)) < 0.25 + spread * (-1) ** patient
    frame = pd.DataFrame({"label": labels, "prediction": labels ^ wrong})
    # An identifier that repeats needs no evidence. Other names do, and enough of them.
    with pytest.raises(InputError, match="--group who"):
        certified(frame.assign(who=[f"P{number}" for number in rng.permutation(patient)]))
    who = np.array(list("abcdefghijklmnopqrst"))[patient]
    if patients > 4:
        with pytest.raises(InputError, match="--group who"):
            certified(frame.assign(who=who))
    assert certified(frame.assign(who=rng.permutation(who)))


def test_other_labels_are_errors_and_what_is_left_out_is_named(certified):
    frame = table(SINGLE)
    frame.loc[:9, "label"], frame.loc[10:14, "label"], frame.loc[15:16, "label"] = "new", "Skip", ""
    top1 = certified(frame, exclude_labels=["Skip"])[NAMES[0]]
    assert (top1.n, top1.statistics["errors"]) == (593, 10 + SINGLE.wrong[17:].sum())
    assert "left out: images labelled Skip, unlabelled" in top1.claim
    hard = certified(frame[["label", "prediction"]], exclude_labels=["Skip"])
    assert [row.name for row in class_errors(hard[NAMES[1]])] == [*CLASSES, "new"]


@pytest.mark.parametrize(
    ("spoil", "asked", "reason"),
    [
        (lambda t: t.drop(columns="label"), {}, "needs the columns"),
        (lambda t: t[:0], {}, "no rows"),
        (lambda t: t[["label", "prediction"]], {"coverage": 0.9}, "needs a column for each class"),
        (lambda t: t.drop(columns=["prediction", CLASSES[3]]), {}, "sum to 1"),
        (lambda t: t.drop(columns="prediction").assign(**{CLASSES[3]: "x"}), {}, "row 1 "),
        (lambda t: t.assign(prediction=CLASSES[0]), {"max_error": 0.1}, "likeliest"),
        (lambda t: t.assign(prediction=""), {}, "Row 1 has no prediction"),
        (lambda t: t.assign(prediction=3), {}, "the same classes"),
        (lambda t: t.assign(Label=3), {}, "2 columns called label"),
        (lambda t: t, {"negative": "none", "sensitivity": 0.9}, "the classes are"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(spoil, asked, reason, certified):
    with pytest.raises(InputError, match=reason):
        certified(spoil(table(SINGLE)), asked)


@pytest.mark.parametrize(
    ("predictions", "keys", "reason"),
    [
        (SINGLE.labels[1:], {}, "shape"),
        (SINGLE.logits, {}, "softmax"),
        (SINGLE.probabilities, {"classes": CLASSES}, "Name each column"),
        (SINGLE.probabilities, {"classes": [1, 2]}, "2 columns"),
        (SINGLE.labels, {"groups": [1]}, "1 groups"),
        (SINGLE.labels, {"groups": np.zeros(600)}, "Too little data"),
        (SINGLE.labels, {"coverage": 0.9}, "probability"),
        (SINGLE.labels, {"delta": 2}, "delta"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(predictions, keys, reason):
    with pytest.raises(InputError, match=reason):
        certify_predictions(SINGLE.labels, predictions, **keys)
