"""The `augment` block: its keys, and the words that a claim has for it."""

import pytest

from pacssl.augment.augmentation import AugmentSettings
from pacssl.config.grid import recipe_at
from pacssl.config.recipe import Recipe
from pacssl.utils.errors import InputError

OFF = {"crop": False, "flip_probability": 0, "jitter_probability": 0, "grayscale_probability": 0}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "crops of at least 8% of the area, flips, colour jitter and colour removal"),
        (OFF, "no augmentation"),
        (OFF | {"flip_probability": 1}, "flips (probability 1)"),
        (OFF | {"jitter_probability": 0.8, "hue": 0.5}, "colour jitter (hue 0.5)"),
        (
            OFF | {"rotation": 15, "blur_probability": 0.5, "name": "mine:Noise", "b": 2, "a": 0.1},
            "rotations of up to 15 degrees, blur (probability 0.5) and mine:Noise (a = 0.1, b = 2)",
        ),
    ],
)
def test_the_description_names_the_active_steps(given, words):
    assert AugmentSettings(**given).description == words


def test_a_typo_is_no_parameter():
    with pytest.raises(InputError, match=r"^augment.rotatoin: unknown key. Did you mean rotation"):
        recipe_at({"augment": {"rotatoin": 5}}, 2, "")


def test_a_named_class_is_stored_and_read_without_importing_it():
    given = {"name": "nowhere:Noise", "amount": 0.1, "crop": False}
    recipe = recipe_at({"augment": given}, 2, "")
    assert Recipe.model_validate(recipe.model_dump()) == recipe
    assert recipe.augment.model_dump(exclude_defaults=True) == given


def test_steps_that_are_off_do_not_enter_a_runs_name():
    settings = AugmentSettings(rotation=0, blur_probability=0, name=None)
    assert settings.model_dump(exclude_defaults=True) == {}
