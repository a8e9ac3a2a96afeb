"""Which columns of a table are the truth and the predictions, as many tools write them."""

import shlex
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from core_support import blocks
from scipy.special import expit, softmax
from scipy.stats import beta

from pacssl import verify
from pacssl.adapters.tables import SplitPredictions
from pacssl.certificates.claims import certify
from pacssl.certificates.reading import class_errors
from pacssl.certificates.request import CertificateSettings
from pacssl.cli.main import main
from pacssl.config.data_settings import DataSettings
from pacssl.store.evaluation_files import read_scores, write_scores
from pacssl.utils.errors import InputError

COUNT, RNG = 600, np.random.default_rng(0)
FRUIT = np.array(["fig", "green pear", "plum", "sloe"])
TRUTH = RNG.integers(4, size=COUNT)
SCORES = softmax(2 * np.eye(4)[TRUTH] + RNG.normal(size=(COUNT, 4)), axis=1)
PREDICTED, RANKED = SCORES.argmax(axis=1), np.argsort(-SCORES)
OTHER = np.where(RNG.random(COUNT) < 0.3, RNG.integers(4, size=COUNT), PREDICTED)
ILL = (RNG.random(COUNT) < 0.3).astype(int)
RISK = expit(2.5 * ILL - 1.8 + 1.3 * RNG.normal(size=COUNT))
CALLED, TUNED = (RISK > 0.5).astype(int), (RISK > 0.25).astype(int)
STATE = np.array(["well", "ill"])
NAMED = {"label": FRUIT[TRUTH], "prediction": FRUIT[PREDICTED]}
ERRORS, MISSES = int((PREDICTED != TRUTH).sum()), int((CALLED != ILL).sum())


def each(title, values=SCORES, names=FRUIT):
    return {title.format(name): column for name, column in zip(names, values.T, strict=True)}


def read(path, prediction=None, request=None, **data):
    request = CertificateSettings(**request or {})
    split = SplitPredictions.read(path, request, DataSettings(name="rows", **data), prediction)
    found = certify(split.model(), request)
    return split, {name.removeprefix("holdout."): x for name, x in found.items()}


def counts(path, **keys):
    top1 = read(path, **keys)[1]["top1_error"]
    return top1.statistics["errors"], top1.n


@pytest.fixture
def saved(tmp_path):
    def save(columns, **options):
        pd.DataFrame(columns).to_csv(path := tmp_path / "t.csv", **{"index": False} | options)
        return path

    return save


@pytest.mark.parametrize(
    ("columns", "errors"),
    [
        ({"y_true": TRUTH, "y_pred": PREDICTED}, ERRORS),
        ({"Predicted Class": FRUIT[PREDICTED], "Actual": FRUIT[TRUTH]}, ERRORS),
        (
            {"predLabel": PREDICTED, "groundTruth": TRUTH + 0.0, "correct": PREDICTED == TRUTH},
            ERRORS,
        ),
        (NAMED | {"label_id": TRUTH, "pred_id": PREDICTED, "second": FRUIT[RANKED[:, 1]]}, ERRORS),
        ({"label": FRUIT[TRUTH], "target": TRUTH, "pred": PREDICTED}, ERRORS),
        ({"true_label": FRUIT[TRUTH], "Label": FRUIT[PREDICTED]} | each("Score_{}"), ERRORS),
        ({"class": FRUIT[TRUTH]} | each("{} (prob)") | each("logit {}", np.log(SCORES)), ERRORS),
        ({"label": FRUIT[TRUTH]} | each("p{}", names=["Fig", "GreenPear", "Plum", "Sloe"]), ERRORS),
        ({"label": FRUIT[TRUTH], "pred": PREDICTED} | each("{}"), ERRORS),
        (NAMED | {"worker": np.arange(COUNT) % 4, "weight": RISK, "indoor": ILL}, ERRORS),
        ({"label": ILL, "prediction": RISK.round(4)}, MISSES),
        (
            {folder: [f"{folder}/{row}_pred.png" for row in range(COUNT)] for folder in "ab"}
            | {"label": FRUIT[TRUTH]}
            | each("{}"),
            ERRORS,
        ),
        ({"label": ILL == 1, "y_score": RISK}, MISSES),
        ({"label": ILL, "p0": 1 - RISK}, MISSES),
        ({"label": STATE[ILL], "P(well)": [f"{100 - 100 * x:.3f} %" for x in RISK]}, MISSES),
        ({"label": ILL, "y_hat": TUNED, "proba": RISK}, (TUNED != ILL).sum()),
        ({"label": ILL, "output": TUNED, "0": 1 - RISK, "1": RISK}, (TUNED != ILL).sum()),
        ({"target": np.array(["target", "true"])[ILL], "pred": ["true"] * COUNT}, sum(1 - ILL)),
    ],
)
def test_everyday_forms_need_no_flag(columns, errors, saved):
    assert counts(saved(columns)) == (errors, COUNT)


@pytest.mark.parametrize(
    ("columns", "doubt", "truth", "prediction", "errors"),
    [
        # The column that is titled like the labels is the model's prediction.
        (
            {"fruit": FRUIT[TRUTH], "class": FRUIT[PREDICTED]} | each("{}"),
            "fruit",
            "fruit",
            "fig",
            ERRORS,
        ),
        (
            {"kind": TRUTH, "label": PREDICTED, "pred": PREDICTED},
            "kind could",
            "kind",
            "pred",
            ERRORS,
        ),
        ({"dx": ILL, "Label": TUNED, "score": RISK}, "dx could", "dx", "Label", sum(TUNED != ILL)),
        (
            {"is": TRUTH, "said": FRUIT[PREDICTED], "label": PREDICTED, "pred": PREDICTED},
            "is could",
            "is",
            "pred",
            ERRORS,
        ),
        (NAMED | {"reviewed": FRUIT[OTHER]}, "reviewed could", "label", "prediction", ERRORS),
        (NAMED | {"pred_v2": FRUIT[OTHER]}, "could be", None, "prediction", ERRORS),
        (
            {"label": ILL, "call": TUNED, "p1": RISK},
            "call could",
            "label",
            "call",
            sum(TUNED != ILL),
        ),
        ({"label": TRUTH} | each("pred_{}", RANKED, "1234"), "pred_2", None, "pred_1", ERRORS),
        ({"label": ILL, "pred_0": CALLED, "pred_1": 1 - CALLED}, "pred_1", None, "pred_0", MISSES),
        ({"label": ILL, "prob_a": RISK, "prob_b": RISK**2}, "prob_b", None, "prob_a", MISSES),
        (
            {"label": TRUTH + 1, "best": PREDICTED + 1} | each("top{}", -np.sort(-SCORES), "1234"),
            "order of rank",
            None,
            "best",
            ERRORS,
        ),
        ({"human": TRUTH, "machine": PREDICTED}, "human, machine", "human", "machine", ERRORS),
    ],
)
def test_doubt_stops_and_the_flags_settle_it(columns, doubt, truth, prediction, errors, saved):
    with pytest.raises(InputError, match=f"{doubt}.*--prediction-column"):
        read(path := saved(columns))
    assert counts(path, label_column=truth, prediction=prediction) == (errors, COUNT)


def test_the_truth_in_other_words_is_noticed(saved):
    with pytest.raises(InputError, match="But finding could"):
        read(saved({"finding": STATE[ILL], "Label": TUNED, "pred": CALLED}))


@pytest.mark.parametrize(
    "columns",
    [
        {"label": FRUIT[PREDICTED]} | each("p_{}"),
        {"label": FRUIT[PREDICTED], "pred": FRUIT[PREDICTED], "confidence": SCORES.max(axis=1)},
        {"label": TUNED, "score": RISK},
        {
            "label": PREDICTED,
            "pred": PREDICTED,
            "path": [f"a/{x}/{row}.png" for row, x in enumerate(TRUTH)],
        },
        {"label": FRUIT[TRUTH]} | each("is_{}", np.eye(4, dtype=int)[TRUTH]),
    ],
)
def test_labels_that_follow_from_the_outputs_must_be_named(columns, saved):
    with pytest.raises(InputError, match=r"own prediction.*--label-column"):
        read(path := saved(columns))
    assert counts(path, label_column="label")[1] == COUNT


@pytest.mark.parametrize(
    ("columns", "keys", "reason"),
    [
        ({"label": STATE[ILL], "prob": RISK}, {}, "of ill or of well"),
        ({"label": ILL, "confidence": np.maximum(RISK, 1 - RISK)}, {}, "never below 0.5"),
        ({"label": ILL, "prediction": (100 * RISK).round()}, {}, "may be scores"),
        ({"label": TRUTH, "prediction": SCORES.max(axis=1).round(1)}, {}, "No predictions"),
        ({"label": ILL, "logit": 9 * RISK - 4}, {"prediction": "logit"}, "neither classes nor"),
        (
            NAMED | each("p_{}") | {"p_sloe": ["#DIV/0!", *SCORES[1:, 3]]},
            {"request": {"max_error": 0.1}},
            "in row 1 are not probabilities",
        ),
        (NAMED | {"label": [""] * COUNT}, {}, "column label of .* is empty"),
        (NAMED, {"prediction": "guess"}, "is guess, and .* label, prediction"),
        (NAMED, {"prediction": "label", "label_column": "Label"}, "cannot be both"),
    ],
)
def test_columns_that_are_not_predictions_are_refused(columns, keys, reason, saved):
    with pytest.raises(InputError, match=reason):
        read(saved(columns), **keys)


def test_a_confidence_serves_abstention_as_the_probabilities_do(saved, tmp_path):
    request, top = {"max_error": 0.15}, SCORES.max(axis=1)
    whole = read(saved({"label": FRUIT[TRUTH]} | each("{}")), request=request)[1]
    split, found = read(path := saved(NAMED | {"conf": top}), request=request)
    assert found["abstention"].bound == whole["abstention"].bound < 0.6
    assert "Predictions: the column prediction, with the confidence in conf." in split.table.notes
    stored = read_scores(tmp_path / "s", write_scores(tmp_path / "s", split.model().predictions))
    rows = [int(name.removeprefix("row ")) - 1 for name in split.certifying_names()]
    assert list(stored.held_out.predicted) == list(PREDICTED[rows])
    with pytest.raises(InputError, match="`coverage` needs"):
        read(path, request={"coverage": 0.9})
    for cheat in (SCORES[np.arange(COUNT), TRUTH], (PREDICTED == TRUTH).astype(float)):
        with pytest.raises(InputError, match="or a confidence"):
            read(saved(NAMED | {"score": cheat}), request=request)


def test_every_form_of_two_classes_gives_the_same_threshold(saved):
    request, named = {"negative": "0", "sensitivity": 0.9}, {"label": ILL, "pred": CALLED}
    forms = [{"label": ILL, "prob": RISK}, named | {"prob": 1 - RISK}]
    for columns in [*forms, named | {"confidence": np.maximum(RISK, 1 - RISK)}]:
        found = read(saved(columns), request=request)[1]
        alarms = (RISK[ILL == 0] >= found["miss_rate"].statistics["threshold"]).sum()
        upper = beta.ppf(0.96, alarms + 1, (ILL == 0).sum() - alarms)
        assert found["false_alarm"].bound == pytest.approx(upper) and upper < 0.7


SPLITS = np.repeat(["train", "test"], [200, 400])


@pytest.mark.parametrize(
    "column",
    [
        {"": [f"C:\\data\\{split}\\{row}.tif" for row, split in enumerate(SPLITS)]},
        {"uri": [f"s3://b/{split}2017/{row}" for row, split in enumerate(SPLITS)]},
        {"name": [f"{split}_{row}.png" for row, split in enumerate(SPLITS)]},
        {"path": [f"{split}/test_{row}.png" for row, split in enumerate(SPLITS)]},
        {"is_train": SPLITS == "train"},
        {"test": (SPLITS == "test").astype(int)},
        {"stage": SPLITS},
    ],
)
def test_only_the_test_rows_certify_wherever_the_split_is_stated(column, saved):
    assert counts(saved(column | NAMED)) == ((PREDICTED != TRUTH)[200:].sum(), 400)


@pytest.mark.parametrize("title", ["split", "Set", "kfold", "data_split", "fold_id", "is_train"])
@pytest.mark.parametrize("values", [[0, 1, 2], ["fit", "test"], ["A", "B"]])
def test_a_split_that_does_not_say_what_trained_is_asked_about(title, values, saved):
    path = saved(NAMED | {title: np.resize(values, COUNT)})
    with pytest.raises(InputError, match=f"column {title} divides.*`unseen: true`"):
        read(path)
    assert counts(path, unseen=True) == (ERRORS, COUNT)


@pytest.mark.parametrize(
    "columns",
    [
        {"fold": np.zeros(COUNT, int)},
        {"fold": np.arange(COUNT) % 5, "split": ["test"] * COUNT},
        {"set": [f"{a};{b}" for a, b in FRUIT[RANKED[:, :2]]], "abstain": ["false"] * COUNT},
    ],
)
def test_columns_that_only_resemble_a_split(columns, saved):
    assert counts(saved(NAMED | columns)) == (ERRORS, COUNT)


def test_a_few_training_rows_among_others_are_noticed(saved):
    with pytest.raises(InputError, match="`unseen: true`"):
        read(saved(NAMED | {"stage": np.where(SPLITS == "train", "train", "holdout")}))


@pytest.mark.parametrize(
    ("title", "name"), [("", "{}/{}.jpg"), ("Scan", "{}-{}"), ("x", "{}_{}.dcm")]
)
def test_names_are_found_by_their_cells_and_show_groups(title, name, saved):
    patient = np.arange(COUNT) // 15
    names = [name.format(f"case{number}", row) for row, number in enumerate(patient)]
    path = saved({title: names, "label": TRUTH, "pred": (TRUTH + (patient % 4 == 0)) % 4})
    with pytest.raises(InputError, match=r"group.pattern"):
        read(path)
    assert read(path, group_pattern=r"case\d+")[1]["top1_error"].n == 40


def test_a_column_that_was_in_doubt_is_still_searched_for_groups(saved):
    target = np.arange(COUNT) // 50
    predicted = (TRUTH + (target % 3 == 0)) % 4
    path = saved({"target_id": [f"T{x}" for x in target], "label": TRUTH, "pred": predicted})
    with pytest.raises(InputError, match="--group target_id"):
        read(path, label_column="label", prediction="pred")


def test_the_notes_account_for_every_column(saved):
    files = [f"{row}.png" for row in range(COUNT)]
    columns = {"f": files, "gt": TRUTH, "pred": PREDICTED, "indoor": ILL, "logit": 9 * RISK}
    assert read(saved(columns, index=True))[0].table.notes == (
        "Labels: the column gt.",
        "Predictions: the column pred.",
        "Names of rows: f.",
        "Searched for groups and splits: column 1, indoor.",
        "Not used: logit.",
    )


def test_marks_for_no_label_do_not_count_as_correct_predictions(saved):
    marked = {title: ["NA"] * 3 + list(cells[3:]) for title, cells in NAMED.items()}
    assert counts(path := saved(marked)) == ((PREDICTED != TRUTH)[3:].sum(), COUNT - 3)
    assert counts(path, keep_labels=["NA"])[1] == COUNT


def test_files_as_people_save_them(tmp_path):
    frame = pd.DataFrame({"label": FRUIT[TRUTH]} | each("p_{}"))
    text = frame.to_csv(index=False, sep=";", decimal=",")
    above = "sep=;\nPredictions of model 7;;;;\nLabel set;March;;;\n\n"
    (tmp_path / "titled.csv").write_text(above + text, "utf-16")
    halves = (part.to_csv(index=False, sep="\t") for part in (frame[:50], frame[50:]))
    (tmp_path / "joined.txt").write_text("".join(halves))
    frame.to_parquet(tmp_path / "columns.parquet")
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    frame.to_json(tmp_path / "columns.json")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["a test"], "By": ["us"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Results", startrow=2, startcol=1)
    lists = {"label": TRUTH, "probs": pa.array(SCORES.tolist(), pa.list_(pa.float32()))}
    pq.write_table(pa.table(lists | {"embedding": SCORES.tolist()}), tmp_path / "lists.parquet")
    found = {file.name: counts(file) for file in tmp_path.iterdir()}
    assert found == dict.fromkeys(found, (ERRORS, COUNT)) and len(found) == 7


def test_a_table_without_titles_is_read_by_numbers(saved):
    path = saved(NAMED, header=False)
    assert counts(path, label_column="1", prediction="2") == (ERRORS, COUNT)


def test_many_classes_need_no_matrix(saved):
    labels = np.arange(20_000) % 1000
    path = saved({"label": labels, "prediction": np.where(np.arange(20_000) < 500, 999, labels)})
    tracemalloc.start()
    try:
        found = read(path)[1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000 * 1000  # less than a byte for each row and class
    errors = {row.name: row.error for row in class_errors(found["class_error"])}
    assert errors == pytest.approx({str(k): (k < 500) / 20 for k in range(1000)}, abs=1e-3)


def test_the_example_of_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("predictions.md", "python"), scope := {})
    assert main(shlex.split(*blocks("predictions.md", "sh"))[1:]) == 0
    top1 = verify("own/holdout.top1_error.json")
    assert top1.statistics["errors"] == scope["claims"]["holdout.top1_error"].statistics["errors"]


def test_the_command_takes_both_columns_and_says_which_it_used(saved, tmp_path, capsys):
    path = saved({"human": TRUTH, "machine": PREDICTED})
    flags = ["--label-column", "human", "--prediction-column", "machine"]
    assert main(["certify", str(path), *flags, "--out", str(tmp_path / "out")]) == 0
    assert "Predictions: the column machine." in " ".join(capsys.readouterr().out.split())
    assert verify(tmp_path / "out" / "holdout.top1_error.json").statistics["errors"] == ERRORS
