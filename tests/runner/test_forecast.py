"""What `--estimate` counts. Its seconds depend on the machine, so no test checks them."""

import json
import re
from itertools import chain, repeat
from types import SimpleNamespace

import pytest
from miniature import CONFIG, write_images

from pacssl.cli.main import main
from pacssl.runner.forecast import median_seconds, wall_seconds
from pacssl.study.study import Study

SHORT = CONFIG | {"prior": {"epochs": 1}}


def test_a_named_set_is_estimated_without_its_data(folder, capsys):
    config = SHORT | {"datasets": ["cifar10"], "seed": [0, 1], "posterior": {"epochs": [0, 1]}}
    config["encoder"] = {"name": "compact", "dim": 8, "arguments": {"width": 8}}
    config["prior"] = {"epochs": 1, "optimizer": "muon", "views": {"size": 16}}
    (folder / "study.yaml").write_text(json.dumps(config))
    assert main(["run", "study.yaml", "--estimate", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["trainings"] == 2 + 2 and found["stages"]["posterior"]["jobs"] == 4
    assert found["hours"] > 0 and 1 < found["disk_bytes"] / (60_000 * 32 * 32 * 3) < 1.2
    assert [path.name for path in folder.iterdir()] == ["study.yaml"]


def test_only_narrows_the_estimate_and_equivalent_runs_count_once(folder, capsys):
    vicreg = {"name": "vicreg", "beta": [0.5, 1], "ratio": "sl"}
    config = SHORT | {"datasets": ["mnist"], "experiments": [{"loss": vicreg}]}
    config |= {"sweep": {"alphas": [2, 3], "experiments": [{"loss": {"name": "bt"}}]}}
    del config["loss"]
    (folder / "study.yaml").write_text(json.dumps(config))
    assert main(["run", "study.yaml", "--only", "a4", "--only", "a5", "--estimate"]) == 0
    shown = capsys.readouterr().out
    assert "with 2 trainings" in shown and re.search("^posterior +2 ", shown, re.M)
    assert main(["run", "study.yaml", "--only", "a4", "a9", "--estimate"]) == 1
    assert "there is no 'a9'" in capsys.readouterr().err


def test_more_cores_help_until_one_run_is_the_limit(folder):
    plan = Study(SHORT | {"datasets": ["mnist"], "seed": list(range(8))})

    seconds = {task: 3600 * task.trains for task in plan.wanted()}

    def hours(cores):
        return wall_seconds(seconds, dict.fromkeys(seconds, 1 / cores)) / 3600

    assert hours(1) == 16 and 8 <= hours(2) < 9 and 2 <= hours(1000) < 2.1


def test_snakemakes_arguments_narrow_the_estimate(folder, capsys):
    write_images(folder / "stripes.npz")
    (folder / "study.yaml").write_text(json.dumps(SHORT))
    extra = ["--cores", "1", "--until", "prior", "--config", "seed=[0,1]"]
    assert main(["run", "study.yaml", "--estimate", "--json", "--", *extra]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["jobs"], found["trainings"], found["cores"]) == (3, 2, 1)


@pytest.mark.parametrize(("first", "later"), [(3, 0.004), (40, 0.004), (0.1, 0.02), (9, 5)])
def test_a_step_is_timed_without_its_start_up(monkeypatch, first, later):
    clock, durations = SimpleNamespace(now=0), chain([first], repeat(later))
    monkeypatch.setattr(
        "pacssl.runner.forecast.time", SimpleNamespace(perf_counter=lambda: clock.now)
    )

    def step():
        clock.now += next(durations)

    assert median_seconds(step) == pytest.approx(later)
    assert clock.now <= first + max(later, 0.6)
