"""`pacssl monitor`. The rates of false alarms are simulated with the bounds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pacssl.cli.main import main

ENCODER = ["--encoder", "torch.nn:Flatten"]


@pytest.fixture
def monitor(capsys, folder):
    def run(*arguments):
        capsys.readouterr()
        status = main(["monitor", *map(str, arguments), "--json"])
        out, errors = capsys.readouterr()
        if status == 1:
            return errors
        assert status == 3 * json.loads(out)["alarm"]
        return json.loads(out)

    return run


def test_scores_labelled_photos_as_predict_classifies_them(project, monitor, predict, new_photos):
    verdict, rows = monitor(project, new_photos("new", 45, 1)), predict(project, "new")
    truths = [Path(row["file"]).parent.name for row in rows]
    pairs = list(zip(rows, truths, strict=True))
    expected = {
        "top1_error": [a["label"] != truth for a, truth in pairs],
        "abstention": [a["abstain"] for a in rows],
        "answered_error": [a["label"] != truth for a, truth in pairs if not a["abstain"]],
        "set_miss": [truth not in a["set"] for a, truth in pairs],
        "miss_rate": [not a["positive"] for a, truth in pairs if truth != "green"],
        "false_alarm": [a["positive"] for a, truth in pairs if truth == "green"],
    }
    found = {claim["quantity"]: claim["measured"] for claim in verdict["claims"]}
    for name, errors in expected.items():
        assert found[f"holdout.{name}"] == pytest.approx(np.mean(errors))
    assert (verdict["units"], verdict["alarm"], verdict["fitted"] < 45) == (45, False, True)
    assert verdict["error"] == found["holdout.top1_error"] and verdict["false_alarm_rate"] == 0.05


def test_wrong_predictions_raise_the_alarm_though_the_photos_look_alike(
    project, folder, new_photos, capsys
):
    assert main(["monitor", str(project), str(new_photos("new", 30, 1, renamed=1))]) == 3
    printed = capsys.readouterr().out
    assert printed.startswith("ALARM: these images refute") and "not clearly farther" in printed


@pytest.mark.parametrize(("shade", "alarm"), [(128, False), (20, True)])
def test_without_labels_it_tests_for_distribution_shift(project, monitor, new_photos, shade, alarm):
    new_photos("new", 21, 1, shade=shade)
    for number, name in enumerate(("=red", "green", "blue")):
        Path("new", name).rename(f"new/day{number}")
    assert "--label-column none" in monitor(project, "new")
    assert "groups that are not named" in monitor(project, "new", "--label-column", "none")
    verdict = monitor(project, "new", "--label-column", "none", "--independent")
    assert (verdict["units"], verdict["error"], verdict["alarm"]) == (21, None, alarm)


def test_photos_of_one_class_alone_have_that_label(project, monitor, new_photos):
    new_photos("new", 45, 1, renamed=1)
    shutil.rmtree("new/blue"), shutil.rmtree("new/=red")
    assert monitor(project, "new")["error"] > 0.7


def test_groups_and_excluded_labels_are_inherited_from_the_run(monitor, new_photos, capsys):
    def with_table(name, count, seed, skipped):
        files = sorted(new_photos("loose", count, seed).glob("*/*.jpg"))
        Path(name).mkdir()
        rows = ["file,label,visitor"]
        for file in files:
            label = "Skip" if int(file.stem) < skipped else file.parent.name
            rows.append(f"{file.name},{label},v{int(file.stem) // 3}")
            file.rename(Path(name, file.name))
        Path(name, "labels.csv").write_text("\n".join(rows))

    with_table("photos", 120, 1, skipped=3)
    options = ["--group", "visitor", "--exclude-label", "Skip", "--size", "8"]
    assert main(["certify", "photos", *ENCODER, *options]) == 0
    for name, skipped in (("some", 6), ("none", 0)):
        with_table(name, 30, 2, skipped)
        verdict = monitor("certificates", name, *ENCODER)
        assert (verdict["images"], verdict["units"]) == (30 - skipped, 10 - skipped // 3)
    Path("none/labels.csv").unlink()
    assert "--independent" in monitor("certificates", "none", *ENCODER)
    assert monitor("certificates", "none", *ENCODER, "--independent")["units"] == 30
    for batch, unlike in (("none", False), (new_photos("dark", 6, 3, shade=20), True)):
        assert main(["predict", "certificates", str(batch), *ENCODER]) == 0
        printed = capsys.readouterr().err
        assert ("unlike the certified" in printed) is unlike and "of batches" not in printed


@pytest.mark.parametrize("column", ["truth", "diagnosis"])
def test_it_never_falls_back_to_another_column(column, monitor, new_photos):
    """The run is told the column `truth`, and finds `diagnosis` by itself."""

    def with_table(name, titles, cells):
        files = sorted(new_photos("loose", 60, len(name)).glob("*/*.jpg"))
        Path(name).mkdir()
        rows = [f"{file.name},{cells(file.parent.name, int(file.stem))}" for file in files]
        for file in files:
            file.rename(Path(name, file.name))
        Path(name, "table.csv").write_text("\n".join([f"file,{titles}", *rows]))
        return name

    with_table("photos", column, lambda label, number: label if number else "Skip")
    options = [
        "--exclude-label",
        "Skip",
        "--size",
        "8",
        *["--label-column", column] * (column == "truth"),
    ]
    assert main(["certify", "photos", *ENCODER, *options]) == 0
    other = {"=red": "green", "green": "blue", "blue": "=red"}
    renamed = with_table("new", "label", lambda label, _: label)
    assert column in monitor("certificates", renamed, *ENCODER)
    assert monitor("certificates", renamed, *ENCODER, "--label-column", "label")["error"] < 0.4
    both = with_table("both", f"label,{column}", lambda label, _: f"{label},{other[label]}")
    verdict = monitor("certificates", both, *ENCODER)
    if column == "truth":
        assert verdict["error"] > 0.7 and verdict["alarm"] and "truth" in verdict["labels_from"]
    else:
        assert "--label-column" in verdict
    alike = with_table("alike", column, lambda *_: "green")
    verdict = monitor("certificates", alike, *ENCODER, "--label-column", column)
    assert verdict["error"] > 0.5 and column in verdict["labels_from"]
    Path(both, "table.csv").unlink()
    assert monitor("certificates", both, *ENCODER)["error"] is None


def test_a_run_of_an_earlier_version_needs_labels(release, monitor):
    run, images = release / "results/finished", release / "stripes.npz"
    verdict = monitor(run, images)
    assert verdict["likeness"] is None and verdict["error"] is not None
    np.savez("unlabelled.npz", images=np.load(images)["images"])
    assert "earlier version" in monitor(run, "unlabelled.npz")
