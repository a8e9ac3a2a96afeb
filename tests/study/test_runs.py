"""Which runs a config asks for, how they share δ, and which configs are refused."""

from operator import attrgetter

import pytest
from miniature import CONFIG, write_images

from pacssl.study.study import Study
from pacssl.utils.errors import InputError


@pytest.fixture(autouse=True)
def images_file(folder):
    write_images(folder / "stripes.npz")


def plan(**config):
    return Study(CONFIG | config)


@pytest.mark.parametrize(
    ("loss", "beta", "lam"),
    [({"beta": 0.5}, 0.5, 1.5), ({"name": "scl"}, 1, 3), ({"name": "bt"}, 1 / 3, 1)],
)
def test_the_sl_ratio_follows_the_number_of_classes(loss, beta, lam):
    settings = plan(loss=loss | {"ratio": "sl"}).runs[0].recipe.loss
    assert (settings.parameters["beta"], settings.parameters["lambda"]) == pytest.approx(
        (beta, lam)
    )


def test_equal_settings_share_a_run_however_they_are_spelt():
    spellings = [{"name": "vicreg", "lambda": 3}, {"name": "vicreg", "beta": "1.0", "ratio": 1}]
    experiments = [{"loss": loss} for loss in spellings] + [{"prior": {"eta": "1e-6"}}]
    (run,) = plan(experiments=experiments).runs
    assert run.name.startswith("stripes-vicreg-b1-l3-crop-s0-")


@pytest.mark.parametrize(
    ("default", "experiment", "read", "expected"),
    [
        ({"loss": "bt"}, {"loss": {"beta": 0.5}}, "loss.name", ["bt"]),
        ({"loss": ["bt", "scl"]}, {"loss": {"beta": 1}}, "loss.name", ["bt", "scl"]),
        ({"encoder": "resnet18"}, {"encoder": {"dim": 4}}, "encoder.name", ["resnet18"]),
        ({}, {"encoder": "resnet18"}, "encoder.dim", [8]),
        ({}, {"prior": [{"sigma": 0.1}, {"sigma": 0.2}]}, "prior.epochs", [4, 4]),
        ({}, {"training": {"epochs": [5, 6]}}, "prior.epochs", [5, 6]),
        ({"seed": [1, 2]}, {"seed": 3}, "seed", [3]),
    ],
)
def test_an_experiment_replaces_only_the_keys_that_it_gives(default, experiment, read, expected):
    runs = plan(**default, experiments=[experiment]).runs
    assert [attrgetter(read)(run.recipe) for run in runs] == expected


def test_a_search_over_a_losss_weights_shares_delta():
    losses = [{"beta": [0.5, 1], "lambda": [1, 10]}, {"name": "simclr", "tau": [0.2, 0.5, 1]}]
    config = {"datasets": ["mnist"], "loss": losses}
    assert [run.candidates for run in Study(config | {"search_loss": True}).runs] == [4] * 4 + [
        3
    ] * 3
    assert {run.candidates for run in Study(config).runs} == {1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sead": 1}, "sead: unknown key. Did you mean seed?"),
        ({"loss": {"lamda": 1}}, "loss: vicreg has no lamda. Did you mean lambda?"),
        ({"certificate": {"delta": 1.5}}, "certificate.delta: must be less than 1, not 1.5"),
        ({"batch_size": 300}, "batch_size: the prior split of stripes has 2"),
        ({"datasets": [{"name": "x", "path": "absent"}]}, "absent"),
        ({"loss": {"name": "scl", "beta": 2}}, "scl has beta = 1"),
        ({"loss": {"name": "simclr", "ratio": "sl"}}, "loss.ratio: simclr has no ratio"),
        ({"loss": {"name": "byol"}}, "use one of vicreg, scl, bt, simclr"),
        ({"seed": []}, "seed: the list is empty"),
        ({"prior": 3}, "prior: expected a block"),
        ({"encoder": "nowhere:Net"}, "Cannot find the module nowhere"),
        ({"loss": "nowhere:Loss"}, "Cannot import nowhere:Loss"),
        ({"loss": "json:loads"}, "must be a subclass of pacssl.Loss"),
        ({"augment": {"name": "json:loads"}}, "must be a subclass of pacssl.Augmentation"),
        ({"experiments": [{}, {"dataset": "x"}]}, "experiment 2, dataset: x is not among stripes"),
        ({"encoder": {"arguments": {"widht": 3}}}, "small has no argument widht"),
        ({"sweep": {"alphas": [1]}}, "sweep: add `experiments`"),
        ({"experiments": [{"loss": "bt"}]}, "loss: no run would use it"),
        ({"study": "../up"}, "study: "),
    ],
)
def test_a_bad_setting_names_its_key(change, message):
    with pytest.raises(InputError) as error:
        plan(**change)
    assert message in str(error.value)
