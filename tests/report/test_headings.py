"""Tables say how their columns differ from each other, and from the papers."""

import pandas as pd
import yaml
from miniature import CONFIG, ROOT, run_in_process, write_images
from report.synthetic import run, write_study

from pacssl.config.study_settings import StudySettings
from pacssl.report.results import axis_columns, read_results
from pacssl.report.study_file import RunEntry
from pacssl.report.tabulation import build_all_tables
from pacssl.study.runs import list_runs

MNIST = {"sizes": {"prior": 48000, "certificate": 12000, "test": 10000}}
PAPER = yaml.safe_load((ROOT / "config/paper.yaml").read_text())


def planned(**config):
    """The entries of a real config's runs, with made-up numbers. A search's first run wins."""
    study, defaults = StudySettings.split({"datasets": ["mnist"]} | config)
    entries = [r.to_entry(study) for r in list_runs(study, defaults, study.folder)]
    first = {e["cell"]: e["name"] for e in reversed(entries)}
    return [run(e["loss"]) | e | {"selected": first[e["cell"]] == e["name"]} for e in entries]


def tables(folder, runs, **changes):
    results = read_results(write_study(folder, runs, data=MNIST, **changes))
    return {table.name: table for table in build_all_tables(results)}


def last_headings(table):
    return [column[-1] for column in table.header[1:]]


def difference(table):
    return "".join(note for note in table.notes if note.startswith("Differs"))


def test_a_real_grid_axis_reaches_the_csv_and_the_tables_with_its_precision(tmp_path):
    write_images(tmp_path / "stripes.npz", count=200)
    grid = {"prior": {"epochs": [1, 2]}, "posterior": {"epochs": 0}, "measure": {"passes": 0}}
    grid["encoder"] = CONFIG["encoder"] | {"precision": "float32"}
    study = run_in_process(tmp_path, CONFIG | grid, "table")
    rows, epochs = pd.read_csv(study / "results.csv"), pd.read_csv(study / "curves.csv")
    assert list(rows.columns[-2:]) == ["prior_fraction", "prior.epochs"]
    assert set(rows.prior_fraction) == {0.6} and set(rows.encoder) == {"small"}
    assert rows.groupby("run")["prior.epochs"].max().equals(epochs.groupby("run").epoch.max())
    text = (study / "tables/a6.md").read_text("utf-8")
    assert all(part in text for part in ("prior.epochs = 1", "prior.epochs = 2", "in float32."))


def test_the_csv_has_a_column_for_each_axis_that_had_none():
    losses = [{"name": "vicreg", "beta": [1, 2], "lambda": 1}, {"name": "simclr"}]
    runs = planned(loss=losses, seed=[0, 1], augment={"crop": [True, False], "hue": [0, 0.1]})
    assert list(axis_columns([RunEntry(**one) for one in runs])) == ["augment.hue"]


def test_one_setting_names_a_change_of_several_and_a_search_shows_its_choice(tmp_path):
    recipes = [{"optimizer": "adamw"}, {"optimizer": "muon", "schedule": "trapezoid"}]
    experiments = [{"prior": recipe | {"sigma": [0.05, 0.1]}} for recipe in recipes]
    a4 = tables(tmp_path, planned(experiments=experiments))["a4"]
    assert last_headings(a4) == ["prior.optimizer = adamw", "prior.optimizer = muon"]
    assert [row.texts for row in a4.sections[0].rows] == [
        ["prior.schedule", "cosine", "trapezoid"],
        ["prior.sigma", "0.05", "0.05"],
    ]


def test_mixed_precision_is_marked_and_warned_of(tmp_path):
    a4 = tables(tmp_path, [run(precision="float32"), run("bt", precision="bfloat16")])["a4"]
    assert last_headings(a4) == ["float32", "bfloat16"]
    assert any(note.startswith("Warning: these runs mix") for note in a4.notes)
    a4 = tables(tmp_path, [run(precision="float32"), run("bt", precision="float32")])["a4"]
    assert "The networks compute in float32." in a4.notes


def test_the_papers_config_does_not_differ_from_the_papers(tmp_path):
    config = PAPER | {"datasets": PAPER["datasets"][1:], "sweep": {}}
    config["experiments"] = [PAPER["experiments"][1], PAPER["experiments"][2]]
    config["experiments"][1] = config["experiments"][1] | {"loss": {"name": "simclr"}}
    by_name = tables(tmp_path, planned(**config), settings={"probe": {"epochs": 20}})
    assert [difference(by_name[name]) for name in ("a4", "a6", "b4", "b6")] == [""] * 4


def test_a_cheaper_recipe_is_listed_as_a_departure(tmp_path):
    runs = planned(
        prior={"kind": "deterministic", "optimizer": "muon", "epochs": 8},
        posterior={"epochs": 0, "optimizer": "sgd"},
        measure={"passes": 10},
        augment={"flip_probability": 0},
    )
    by_name = tables(tmp_path, runs, settings={"probe": {"epochs": 5}})
    assert set(difference(by_name["a4"]).partition(": ")[2].rstrip(".").split(", ")) == {
        "encoder small (mnist)", "prior kind deterministic (probabilistic)",
        "prior optimizer muon (adamw)", "prior epochs 8 (100)", "posterior epochs 0 (100)",
        "passes 10 (100)", "probe epochs 5 (20)", "candidates searched 1 (3)",
        "augment flip probability 0 (0.5)",
    }  # fmt: skip


def test_priors_and_heads_get_tables_of_their_own(tmp_path):
    changes = [{}, {"prior": {"kind": "random"}}, {"encoder": {"head": "truncate"}}]
    by_name = tables(tmp_path, planned(loss={"name": "simclr"}, experiments=changes))
    assert last_headings(by_name["priors"]) == ["prior.kind = probabilistic", "prior.kind = random"]
    assert last_headings(by_name["heads"]) == ["encoder.head = mlp", "encoder.head = truncate"]
    assert len(by_name["b4"].header) == 2
    assert "prior kind" not in difference(by_name["priors"])


def test_a_table_whose_runs_were_not_all_planned_is_left_out(tmp_path):
    by_name = tables(tmp_path, [run()], settings={"only": ["a4"]})
    assert list(by_name) == ["headline", "a4", "certificates", "comparison", "glossary"]


def test_settings_that_train_alike_get_a_note(tmp_path):
    for lam, alike in ((1.0, True), (2.0, False)):
        notes = tables(tmp_path, [run(), run(beta=0.1, lam=lam)])["a4"].notes
        assert any("train alike" in note for note in notes) == alike
