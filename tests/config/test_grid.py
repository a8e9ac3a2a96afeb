"""What a later layer of settings inherits, and the recipes that a grid's points give."""

import copy
from operator import attrgetter

import pytest

from pacssl.config.grid import (
    count_points,
    grid,
    merge_over_starter,
    merge_settings,
    points,
    recipe_at,
    set_by_classes,
)

BASE = {
    "loss": {"name": "vicreg", "ratio": "sl"},
    "encoder": {"name": "small", "arguments": {"width": 32}, "dim": 64},
    "augment": {"name": "mine:A", "amount": 1, "crop": False},
    "prior": {"epochs": 7, "sigma": 0.5},
    "posterior": {"epochs": 2},
}


def recipe_values(layers, *keys):
    return [attrgetter(*keys)(recipe_at(point, 5, "")) for point in grid(layers, "")]


@pytest.mark.parametrize(
    ("given", "keys", "expected"),
    [
        ({"loss": {"beta": 2}}, "loss.lambda", [10]),
        ({"loss": {"lambda": [3, 4]}}, "loss.lambda", [3, 4]),
        ({"loss": {"name": "scl"}}, "loss.lambda", [1]),
        ({"loss": ["bt", "scl"]}, "loss.name loss.lambda", [("bt", 1), ("scl", 1)]),
        ({"encoder": {"dim": 8}}, "encoder.arguments", [{"width": 32}]),
        ({"encoder": {"name": "mnist"}}, "encoder.arguments", [{}]),
        ({"encoder": "mnist"}, "encoder.arguments", [{}]),
        ({"augment": {"name": "mine:A"}}, "augment.parameters", [{"amount": 1}]),
        ({"augment": {"amount": [2, 3]}}, "augment.parameters", [{"amount": 2}, {"amount": 3}]),
        ({"augment": {"name": "mine:B"}}, "augment.parameters augment.crop", [({}, False)]),
        ({"training": {"epochs": [3, 4]}}, "prior.epochs posterior.epochs", [(3, 3), (4, 4)]),
        ({"training": [{"epochs": 3}, {"epochs": 4}]}, "prior.epochs", [3, 4]),
        (
            {"training": {"epochs": 3}, "posterior": {"epochs": 0}},
            "prior.epochs prior.sigma posterior.epochs",
            [(3, 0.5, 0)],
        ),
    ],
)
def test_a_grid_and_a_whole_config_inherit_alike(given, keys, expected):
    base = copy.deepcopy(BASE)
    for layers in [base, given], [merge_settings(base, given)], [merge_over_starter(base, given)]:
        assert recipe_values(layers, *keys.split()) == expected
    assert base == BASE


@pytest.mark.parametrize(
    ("base", "given", "weights"),
    [
        ({"beta": 2, "lambda": 3}, {"ratio": 1}, (2, 10)),
        ({"name": "bt", "ratio": 1}, {"beta": 0.5}, (0.5, 1)),
        ({"name": "bt", "ratio": 1}, {"lambda": 1}, (0.2, 1)),
        ({"ratio": 1}, {"lambda": None}, (1, 5)),
    ],
)
def test_a_ratio_and_the_weight_that_it_sets_replace_each_other(base, given, weights):
    assert recipe_values([{"loss": base}, {"loss": given}], "loss.beta", "loss.lambda") == [weights]


def test_a_users_encoder_does_not_inherit_the_starters_sizes():
    named, sized = {"encoder": {"name": "mnist"}}, {"encoder": {"arguments": {"features": 8}}}
    assert recipe_values([merge_settings(BASE, named)], "encoder.dim") == [64]
    assert recipe_values([merge_over_starter(BASE, named)], "encoder.dim") == [256]
    assert recipe_values([merge_settings(BASE, sized)], "encoder.arguments") == [
        {"width": 32, "features": 8}
    ]
    assert recipe_values([merge_over_starter(BASE, sized)], "encoder.arguments") == [
        {"features": 8}
    ]


def test_an_empty_key_is_ignored_in_a_grid_but_unsets_the_key_of_a_config():
    assert recipe_values([BASE, {"prior": None}, {"prior": {"epochs": None}}], "prior.epochs") == [
        7
    ]
    assert recipe_values([merge_settings(BASE, {"prior": None})], "prior.epochs") == [10]


@pytest.mark.parametrize(("classes", "dim"), [(0, 64), (10, 64), (100, 200), (1000, 1024)])
def test_an_automatic_width_follows_the_classes(classes, dim):
    assert recipe_at({"encoder": {"dim": "auto"}}, classes, "").encoder.dim == dim


@pytest.mark.parametrize(
    ("point", "alpha", "names"),
    [
        ({"loss": {"lambda": 3}, "encoder": {"dim": 64}}, None, []),
        ({"loss": {"name": "bt", "ratio": "sl"}}, None, ["β"]),
        ({"encoder": {"dim": "auto"}}, 2, ["λ", "the embedding's width"]),
    ],
)
def test_the_settings_that_depend_on_the_classes_are_named(point, alpha, names):
    assert set_by_classes(point, alpha) == names


def test_counting_the_points_agrees_with_listing_them():
    layer = {
        "seed": [0, [1, 2]],
        "loss": [{"beta": [1, 2]}, "bt"],
        "encoder": {"arguments": {"sizes": [1, 2]}},
    }
    assert count_points(layer) == len(list(points(layer))) == 9
