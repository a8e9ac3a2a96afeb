"""The variants of a data set, and what tables call them."""

import numpy as np
import pandas as pd
import pytest
from miniature import CONFIG, run_in_process, stripes, write_images

from pacssl.report.results import read_results
from pacssl.study.study import Study
from pacssl.utils.errors import InputError


@pytest.fixture(autouse=True)
def images_file(folder):
    write_images(folder / "stripes.npz")


def plan(**config):
    return Study(CONFIG | config)


def test_abstention_without_labels_is_refused(tmp_path):
    np.savez("stripes.npz", images=stripes(400)[0])
    with pytest.raises(InputError, match="needs labels"):
        plan(loss="vicreg", certificate={"max_error": 0.1})


def test_prior_fraction_is_an_axis_and_at_zero_the_prior_is_random():
    runs = Study({"datasets": [{"name": "mnist", "prior_fraction": [0, 0.5]}]}).runs
    found = [(r.data.survey.sizes["certificate"], r.recipe.prior.kind, r.candidates) for r in runs]
    assert found == [(60_000, "random", 1), (30_000, "probabilistic", 1)]
    assert len({run.cell for run in runs}) == 2


def test_each_variant_of_a_data_set_is_named_in_its_title(tmp_path):
    write_images(tmp_path / "stripes.npz")
    data = CONFIG["datasets"][0] | {"title": "Stripes", "imbalance": [1, 2], "prior_fraction": 0.5}
    config = CONFIG | {"datasets": [data], "only": ["a6"], "prior": {"epochs": 1}}
    study = run_in_process(tmp_path, config)
    even, thinned = read_results(study).study.datasets.values()
    assert (even.title, thinned.title) == ("Stripes, imbalance 1", "Stripes, imbalance 2")
    assert thinned.sizes["prior"] < 0.9 * even.sizes["prior"]
    rows = pd.read_csv(study / "results.csv")
    assert set(zip(rows.dataset, rows.imbalance, strict=True)) == {("stripes", 1), ("stripes", 2)}


def test_a_long_tail_is_in_the_title_even_as_the_only_variant():
    (run,) = Study({"datasets": [{"name": "mnist", "imbalance": 10}]}).runs
    assert (run.data.name, run.data.to_entry()["cut"]) == ("mnist", ", imbalance 10")


def test_a_label_limit_is_a_grid_axis():
    entry = CONFIG["datasets"][0] | {"label_limit": [100, None]}
    few, full = plan(datasets=[entry]).datasets.values()
    assert (few.name, full.name) == ("stripes, labels 100", "stripes, labels all")
    sizes = few.survey.sizes
    assert sizes["prior"] + sizes["certificate"] == 100
    assert few.survey.unlabelled == 300 - sizes["test"] == 300 - full.survey.sizes["test"]
    assert full.folder == plan().runs[0].data.folder != few.folder


def test_kept_weights_keep_the_unlabelled_images_out(folder):
    images, labels = stripes(200)
    np.savez("stripes.npz", images=images, labels=np.where(np.arange(200) < 95, labels, -1))

    def trains_on(keep_weights, **keys):
        config = CONFIG | {"datasets": [CONFIG["datasets"][0] | keys], "keep_weights": keep_weights}
        return Study(config).runs[0].data.survey.unlabelled

    without = CONFIG["datasets"][0] | {"use_unlabelled": False}
    run_in_process(folder, CONFIG | {"datasets": [without]}, "data")
    assert not trains_on(True) and trains_on(False) == trains_on(True, use_unlabelled=True) > 80


@pytest.mark.parametrize("classes", [[-1, 0, 1], [-1, 0, 1, 2]])
def test_kept_weights_keep_a_class_of_minus_one(classes, folder):
    np.savez("stripes.npz", images=stripes(200)[0], labels=np.resize(classes, 200))
    # Version 3 read the labels like this without being asked, and named its runs without the key.
    asked = CONFIG | {"datasets": [CONFIG["datasets"][0] | {"keep_labels": -1}]}
    run_in_process(folder, asked, "prior")
    (run,) = (study := Study(CONFIG | {"keep_weights": True})).runs
    assert run.data.survey.classes == list(map(str, classes))
    assert "keep_labels" not in run.data.naming_key
    assert study.tasks["prior", run.prior_name].up_to_date
