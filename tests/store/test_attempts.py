"""A folder counts its attempts, and mistakes that were removed or relabelled stay errors."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import ROOT
from PIL import Image
from scipy.stats import beta

from pacssl import verify
from pacssl.certificates.certificate import issue
from pacssl.certificates.claims import certify_export
from pacssl.certificates.reading import (
    class_errors,
    classifier_evidence,
)
from pacssl.cli.main import main
from pacssl.stages.running import run_study
from pacssl.store.evaluation_files import read_scores
from pacssl.store.finished_runs import open_run
from pacssl.study.study import Study

pytestmark = pytest.mark.usefixtures("folder")
THIRD = ROOT / "tests" / "fixtures" / "version-3-tries"
SHARES = {1: 0.8, 2: 0.1, 3: 0.2 / 6, 4: 0.2 / 12}


def exact(errors, units, attempt):
    return pytest.approx(beta.isf(0.04 * SHARES[attempt], errors + 1, units - errors))


def attempt(record):
    return classifier_evidence(record).attempt


def table(count=300, seed=0, accuracy=0.8, group=1):
    rng = np.random.default_rng(seed)
    labels = np.sort(rng.integers(2, size=count))
    predicted = np.where(rng.random(count) < accuracy, labels, 1 - labels)
    return [
        {
            "file": f"{rng.integers(2**40):x}.png",
            "patient": f"p{row // group}",
            "label": ["cat", "dog"][label],
            "prediction": ["cat", "dog"][guess],
            "cat": (sure := rng.uniform(0.5, 1)) * (1 - 2 * guess) + guess,
            "dog": sure * (2 * guess - 1) + 1 - guess,
        }
        for row, (label, guess) in enumerate(zip(labels, predicted, strict=True))
    ]


def wrong(rows):
    return [row for row in rows if row["label"] != row["prediction"]]


def certified(rows, *options, columns="file label cat dog", name="top1_error"):
    with Path("table.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, columns.split(), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    assert main(["certify", "table.csv", *options]) == 0
    return verify(f"certificates/holdout.{name}.json")


@pytest.mark.parametrize("edit", ["delete", "relabel", "exclude"])
@pytest.mark.parametrize(
    "columns", ["file label cat dog", "label cat dog", "file label prediction", "label prediction"]
)
def test_edited_mistakes_of_a_table_give_the_bounds_of_the_unedited_one(columns, edit, capsys):
    rows, options = table(), ["--exclude-label", "Skip"] * (edit == "exclude")
    errors, cats = len(wrong(rows)), sum(row["label"] == "cat" for row in rows)
    missed_cats = sum(row["label"] == "cat" for row in wrong(rows))
    certified(rows, columns=columns)
    for row in (edited := wrong(rows)[::3]):
        row["label"] = row["prediction"] if edit == "relabel" else "Skip"
    rows = [row for row in rows[::-1] if edit != "delete" or row["label"] != "Skip"]
    record = certified(rows, *options, columns=columns)
    assert (record.n, record.bound) == (300, exact(errors, 300, 2))
    cat = class_errors(verify("certificates/holdout.class_error.json"))[0]
    assert (cat.units, cat.error) == (cats, missed_cats / cats)
    printed = " ".join(capsys.readouterr().out.split())
    assert f"still count as errors: {len(edited)}" in printed and "--blind-edits" in printed

    stated = certified(rows, *options, "--blind-edits", columns=columns)
    units = 300 - len(edited) * (edit != "relabel")
    assert stated.bound == exact(errors - len(edited), units, 2)
    assert "The user stated that those changes were blind." in stated.assumptions


def test_mistakes_count_once_over_several_rounds_and_no_longer_once_they_are_back():
    rows = table()
    first, errors = certified(rows), wrong(rows)
    for number, gone in ((2, 10), (3, 25)):
        record = certified([row for row in rows if row not in errors[:gone]])
        assert attempt(record).edited_mistakes == gone
        assert record.bound == exact(len(errors), 300, number)
    assert certified(rows).bound == first.bound


@pytest.mark.parametrize("columns", ["file patient label cat dog", "patient label prediction"])
def test_a_deleted_mistake_returns_to_its_group(columns):
    rows = table(group=5)
    for row in rows[:5]:
        row["label"] = "dog" if row["prediction"] == "cat" else "cat"
    first = certified(rows, "--group", "patient", columns=columns)
    right = [row for row in rows if row not in wrong(rows)]
    second = certified(right, "--group", "patient", "--label-column", "label", columns=columns)
    assert second.n == 60 and second.statistics["tally"] == first.statistics["tally"]


@pytest.mark.parametrize(
    ("options", "name"),
    [("--max-error 0.3", "abstention"), ("--coverage 0.45", "set_miss")],
)
def test_right_predictions_that_counted_against_another_claim_count_too(options, name):
    rows = table(600)
    for row in rows:  # the least sure are often wrong
        if max(row["cat"], row["dog"]) < 0.65 and row["file"][0] < "c":
            row["label"] = "dog" if row["prediction"] == "cat" else "cat"
    first = certified(rows, *options.split(), name=name)
    sure = [row for row in rows if max(row["cat"], row["dog"]) >= first.statistics["threshold"]]
    second = certified(sure)
    shown = {row["file"] for row in listed("certificates/earlier/1")}
    gone = shown - {row["file"] for row in sure}
    # The rows that listed the thresholds certify now, so their deleted errors count as well.
    listing = [row for row in wrong(rows) if row["file"] not in shown and row not in sure]
    assert attempt(second).edited_mistakes == len(gone) + len(listing)
    assert gone - {row["file"] for row in wrong(rows)}


@pytest.mark.parametrize("columns", ["file label cat dog", "label cat dog", "label prediction"])
def test_a_better_model_more_rows_or_other_rows_are_no_edit(columns):
    rows = table()
    certified(rows, columns=columns)
    for row in wrong(rows)[::2]:
        row |= {"prediction": row["label"], "cat": row["dog"], "dog": row["cat"]}
    assert certified(rows, columns=columns).bound == exact(len(wrong(rows)), 300, 2)
    shutil.rmtree("certificates")
    certified(rows, columns=columns)
    for number, other in ((2, rows + table(50, 1)), (3, table(400, 2, 0.95))):
        record = certified(other, columns=columns)
        assert record.bound == exact(len(wrong(other)), len(other), number)


@pytest.mark.parametrize("digits", [1, 2, 3, 4])
def test_rounded_probabilities_of_other_rows_match_by_coincidence_and_are_no_edit(digits):
    for seed in (0, 1):
        for row in (rows := table(400, seed)):
            row |= {
                "cat": round(row["cat"], digits),
                "dog": round(1 - round(row["cat"], digits), digits),
            }
        record = certified(rows)
    assert attempt(record).edited_mistakes == 0
    assert attempt(certified([row for row in rows if row != wrong(rows)[0]])).edited_mistakes == 1


@pytest.mark.parametrize("edit", ["delete among ids", "move to another folder"])
def test_edits_are_found_although_the_model_changed_too(edit):
    rows, columns = table(), "file label prediction"
    for number, row in enumerate(rows):
        row["file"] = number if edit == "delete among ids" else f"{row['label']}/{row['file']}"
    certified(rows, columns=columns)
    edited = wrong(rows)[::2]
    others = [row for row in rows if row not in edited]
    for row in others[::4]:
        row["prediction"] = "dog"
    moved = [
        row | {"label": row["prediction"], "file": row["prediction"] + row["file"][3:]}
        for row in edited * (edit != "delete among ids")
    ]
    record = certified(others + moved, columns=columns)
    assert (record.n, record.bound) == (300, exact(len(wrong(others)) + len(edited), 300, 2))


def test_other_labels_of_the_rows_that_list_the_thresholds_are_another_attempt():
    certified(rows := table(600), "--max-error", "0.3")
    certifying = {row["file"] for row in listed("certificates")}
    for row in wrong(rows):
        row["label"] = row["label" if row["file"] in certifying else "prediction"]
    found = attempt(certified(rows, "--max-error", "0.3"))
    assert (found.number, found.edited_mistakes) == (2, 0)


def test_a_mistake_that_is_moved_from_the_test_rows_to_the_training_rows_still_counts():
    rows, columns = table(), "file split label prediction"
    for number, row in enumerate(rows):
        row["split"] = "test" if number % 3 else "train"
    first = certified(rows, columns=columns)
    for row in wrong(rows):
        row["split"] = "train"
    second = certified(rows, columns=columns)
    assert (second.n, second.bound) == (200, exact(first.statistics["errors"], 200, 2))
    assert attempt(second).edited_mistakes == first.statistics["errors"] > 0


def test_a_fresh_test_split_is_no_edit():
    rng = np.random.default_rng(0)
    images, labels = rng.integers(255, size=(180, 4, 4, 3), dtype="u1"), rng.integers(2, size=180)
    for test in (slice(60, 120), slice(120, 180)):
        np.savez(
            "split.npz",
            x_train=images[:60],
            y_train=labels[:60],
            x_test=images[test],
            y_test=labels[test],
        )
        assert main(["certify", "split.npz", "--encoder", "torch.nn:Flatten"]) == 0
    found = attempt(verify("certificates/holdout.top1_error.json"))
    assert (found.number, found.edited_mistakes) == (2, 0)


def test_renamed_classes_and_deleted_right_predictions_add_no_errors():
    certified(rows := table(), columns="file label prediction")
    errors = len(wrong(rows))
    for row in rows:
        row |= {"label": row["label"].title(), "prediction": row["prediction"].title()}
    kept = wrong(rows)[1:] + [row for row in rows if row not in wrong(rows)][20:]
    record = certified(kept, columns="file label prediction")
    assert attempt(record).edited_mistakes == 1 and record.bound == exact(errors, 280, 2)


@pytest.mark.parametrize(
    ("lost", "damaged"),
    [
        (["results/.tries"], []),
        ([".pacssl/.attempts"], ["results/.tries"]),
        ([], ["results/.tries"]),
        ([], ["results/.tries", ".pacssl/.attempts"]),
    ],
)
def test_a_deleted_or_damaged_record_still_counts(lost, damaged):
    certified(rows := table())
    for name in lost:
        shutil.rmtree(Path("certificates", name))
    for file in (f for name in damaged for f in Path("certificates", name).glob("1-*")):
        file.write_bytes(file.read_bytes()[:-9])
    found = attempt(certified([row for row in rows if row != wrong(rows)[0]]))
    readable = len(lost + damaged) < 2
    assert (found.number, found.edited_mistakes, found.unreadable) == (2, readable, not readable)
    assert attempt(certified(rows)).number == 1


def test_a_gap_in_the_numbers_shows_that_an_attempt_is_missing(capsys):
    certified(rows := table())
    assert not attempt(certified(rows, "--coverage", "0.5")).unreadable
    for file in list(Path("certificates").rglob("1-*.safetensors")):
        file.unlink()
    found = attempt(certified(rows, "--coverage", "0.6"))
    assert (found.number, found.unreadable) == (3, True)
    assert "damaged or missing" in " ".join(capsys.readouterr().out.split())


def test_the_attempts_of_version_3_count():
    """That version stored no mistakes, so each edited row counts as one."""
    folder = shutil.copytree(THIRD / "tries", "certificates/results/.tries")
    with (THIRD / "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    found = attempt(certified(rows[3:]))
    assert (found.number, found.edited_mistakes) == (3, 3)
    assert attempt(certified(rows, "--coverage", "0.5")).number == 2
    assert attempt(certified(rows)).number == 1
    shutil.rmtree("certificates")
    shutil.copytree(THIRD / "tries", folder)
    next(Path(folder).iterdir()).write_text("{")
    assert attempt(certified(table())).number >= 3


def test_deleted_mistakes_among_embeddings_withhold_the_claims_that_cannot_count_them():
    rng = np.random.default_rng(0)
    clean = np.eye(3)[labels := rng.integers(3, size=200)] + 0.5 * rng.normal(size=(200, 3))
    a, b = clean + 0.1 * rng.normal(size=(2, 200, 3))

    def certify(rows):
        np.savez("rows.npz", a=a[rows], b=b[rows], clean=clean[rows], labels=labels[rows])
        assert main(["certify", "rows.npz"]) == 0
        return {path.stem: verify(path) for path in Path("certificates").glob("holdout.*")}

    first = certify(slice(None))
    gone = [int(row["file"].split()[1]) for row in wrong(listed("certificates"))]
    second = certify(np.delete(np.arange(200), gone))
    assert "holdout.loss" in first and set(second) == {"holdout.top1_error", "holdout.class_error"}
    top1 = first["holdout.top1_error"]
    assert second["holdout.top1_error"].bound == exact(len(gone), top1.n, 2)

    loss = first["holdout.loss"].evidence
    edited = loss.model_copy(update={"attempt": attempt(second["holdout.top1_error"])})
    with pytest.raises(ValueError, match="cannot count the mistakes"):
        issue(edited, {})


def listed(folder):
    with Path(folder, "predictions.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


class TestPhotos:
    @pytest.fixture(autouse=True)
    def photos(self, folder):
        rng = np.random.default_rng(0)
        for number in range(120):
            pixels = rng.integers(200, size=(6, 6, 3)) + 12 * np.eye(3)[number % 2]
            (home := Path("photos", ["red", "green"][number % 2])).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(pixels.astype("u1")).save(home / f"{number}.png")

    def run(self, study="photos", datasets=({},), **config):
        sources = [{"name": "photos", "path": "photos"} | data for data in datasets]
        encoder = {"name": "torch.nn:Flatten", "frozen": True}
        plan = Study({"study": study, "datasets": sources, "encoder": encoder} | config)
        run_study(plan, until="certificate")
        self.runs = [plan.folder / "runs" / run.name for run in plan.runs]
        return verify(self.runs[0] / "certificates/holdout.top1_error.json")

    def save_again(self, suffix):
        for file in list(Path("photos").rglob("*.png")):
            image = Image.open(file).convert("RGB")
            file.unlink()
            image.save(file.with_suffix(suffix))

    @pytest.mark.parametrize(("suffix", "study"), [(".jpg", "photos"), (".bmp", "other")])
    def test_saving_them_again_hides_neither_the_attempt_nor_its_mistakes(self, suffix, study):
        self.run()
        for row in wrong(listed(self.runs[0]))[:7]:
            Path("photos", row["file"]).unlink()
        self.save_again(suffix)
        found = attempt(record := self.run(study))
        assert (found.number, found.edited_mistakes) == (2, 7)
        rows = listed(self.runs[0])
        assert record.bound == exact(len(wrong(rows)) + 7, len(rows) + 7, 2)

    def test_moved_and_deleted_mistakes_count_in_the_run_and_in_its_export(self):
        first = self.run()
        moved, deleted, *others = wrong(listed(self.runs[0]))
        file = Path("photos", moved["file"])
        file.rename(Path("photos", moved["prediction"], file.name))
        Path("photos", deleted["file"]).unlink()
        second = self.run()
        assert second.bound == exact(len(others) + 2, first.n, 2)
        assert [row["fault"] for row in listed(self.runs[0])].count("1") == 1
        run = open_run(self.runs[0])
        records = [verify(path) for path in run.certificates.iterdir()]
        scores, classes = read_scores(*run.files["scores"]), ["green", "red"]
        exported = certify_export(records, scores, classes, "An export.", {})
        assert exported["holdout.top1_error"].bound == second.bound

    def test_a_deleted_mistake_returns_to_its_group_of_photos(self):
        for file in list(Path("photos").rglob("*.png")):
            file.rename(file.with_stem(f"patient{int(file.stem) // 4}_{file.stem}"))
        datasets = [{"group_pattern": r"(patient\d+)_"}]
        first = self.run(datasets=datasets)
        for row in wrong(listed(self.runs[0])):
            Path("photos", row["file"]).unlink()
        second = self.run(datasets=datasets)
        assert attempt(second).edited_mistakes == first.statistics["errors"] > 0
        assert (second.n, second.statistics["tally"]) == (first.n, first.statistics["tally"])

    def test_a_mistake_that_is_moved_from_the_test_folder_to_the_training_folder_still_counts(self):
        for file in list(Path("photos").rglob("*.png")):
            split = "test" if int(file.stem) % 4 < 2 else "train"
            os.renames(file, Path("photos", split, file.parent.name, file.name))
        command = ["certify", "photos", "--encoder", "torch.nn:Flatten"]
        assert main(command) == 0
        moved = [row["file"] for row in wrong(listed("certificates"))]
        for name in moved:
            Path("photos", name).rename(Path("photos", name.replace("test/", "train/")))
        assert main(command) == 0
        record = verify("certificates/holdout.top1_error.json")
        assert attempt(record).edited_mistakes == len(moved) > 0
        assert record.bound == exact(len(wrong(listed("certificates"))) + len(moved), 60, 2)

    @pytest.mark.parametrize("move", ["to a test folder", "to a group that does not certify"])
    def test_a_mistake_that_is_moved_out_of_a_hashed_split_still_counts(self, move):
        for file in list(Path("photos").rglob("*.png")):
            split = "test" if int(file.stem) < 8 else "train"
            os.renames(file, Path("photos", split, file.parent.name, f"p{file.stem}_{file.name}"))
        datasets = [{"group_pattern": r"(p\d+)_"}]
        first, rows = self.run(datasets=datasets), listed(self.runs[0])
        certifying = {Path("photos", row["file"]) for row in rows}
        group = min(set(Path("photos/train").rglob("*.png")) - certifying).name.partition("_")[0]
        for file in (moved := [Path("photos", row["file"]) for row in wrong(rows)]):
            if move == "to a test folder":
                os.renames(file, Path("photos", "test", file.parent.name, file.name))
            else:
                file.rename(file.with_name(f"{group}_{file.name.partition('_')[2]}"))
        second = self.run(datasets=datasets)
        assert attempt(second).edited_mistakes == len(moved) > 0 and second.n == first.n

    def test_the_mistakes_on_the_card_may_be_deleted_until_the_split_changes(self):
        self.run()
        shown = read_scores(*open_run(self.runs[0]).files["scores"]).mistaken_files
        for name in shown[:3]:
            Path("photos", name).unlink()
        assert not attempt(self.run()).labels_changed
        record = self.run(datasets=[{"split_seed": 1}])
        rows = listed(self.runs[0])
        assert record.bound == exact(len(wrong(rows)) + 3, len(rows) + 3, 3)

    def test_dropping_the_labels_does_not_hide_a_deleted_mistake(self, capsys):
        command = ["certify", "photos", "--encoder", "torch.nn:Flatten"]
        assert main(command) == 0
        Path("photos", wrong(listed("certificates"))[0]["file"]).unlink()
        for file in list(Path("photos").rglob("*.png")):
            file.rename(Path("photos", file.name))
        assert main(command) == 1 and "--blind-edits" in capsys.readouterr().err
        assert main([*command, "--blind-edits"]) == 0

    def test_a_limit_is_no_edit(self):
        self.run()
        found = attempt(self.run(datasets=[{"limit": 40}]))
        assert (found.number, found.labels_changed) == (2, False)

    def test_two_data_sets_of_one_study_each_have_a_first_attempt(self):
        shutil.copytree("photos", "more")
        for file in Path("more").rglob("*.png"):
            Image.open(file).rotate(90).point(lambda value: 255 - value).save(file)
        self.run(datasets=[{}, {"name": "more", "path": "more"}])
        records = [verify(run / "certificates/holdout.top1_error.json") for run in self.runs]
        assert [attempt(record).number for record in records] == [1, 1]
