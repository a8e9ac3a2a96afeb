"""A setting past its limit is refused, with the limit in the message."""

import pytest

from pacssl.config.grid import MAX_RUNS, grid, recipe_at
from pacssl.config.loading import parse_config
from pacssl.config.study_settings import StudySettings
from pacssl.utils.errors import InputError

HUNDRED = list(range(2, 102))


def validate_config(**config):
    settings, defaults = StudySettings.split({"datasets": ["a"]} | config)
    return settings, [recipe_at(point, 10, "") for point in grid([defaults], "")]


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("encoder: {dim: 1e8}", "encoder.dim: use a whole number from 2 to 65,536, not '1e8'"),
        ("encoder: {dim: 100000000}", "65,536"),
        ("encoder: {arguments: {width: 100000}}", "width must be a whole number from 1 to 512"),
        ("encoder: {arguments: {features: 1e9}}", "16,384"),
        ("encoder: {name: resnet18, arguments: {groups: 0}}", "from 1 to 64"),
        ("measure: {passes: 1e12}", "measure.passes: use a whole number from 0 to 100,000"),
        ("measure: {passes: 1e999}", "100,000"),
        ("measure: {fixed_passes: 0}", "from 1 to 100,000"),
        ("measure: {test_passes: 2.5}", "100,000"),
        ("training: {epochs: 1.0e+30}", "100,000"),
        ("probe: {epochs: 1000000}", "100,000"),
        ("sigma: {views: 1000000}", "100,000"),
        ("sigma: {images: 1e30}", "1,000,000,000"),
        ("batch_size: 1000000", "65,536"),
        ("threads: 1000000", "4,096"),
        (f"seed: {2**64}", "18,446,744,073,709,551,615"),
        ("augment: {brightness: 1.0e+300}", "100"),
    ],
)
def test_a_number_past_its_limit_is_refused(text, limit):
    with pytest.raises(InputError, match=limit):
        validate_config(**parse_config(text, "c.yaml"))


def test_counts_may_be_written_with_an_exponent_and_passes_may_be_zero():
    settings, _ = validate_config(
        **parse_config("sigma: {images: 1e5}\nmeasure: {passes: 0}", "c.yaml")
    )
    assert (settings.sigma.images, settings.measure.passes) == (100_000, 0)


@pytest.mark.parametrize(
    ("config", "count"),
    [
        ({"seed": HUNDRED, "batch_size": HUNDRED, "encoder": {"dim": HUNDRED}}, "1,000,000"),
        ({"seed": HUNDRED, "experiments": [{"batch_size": HUNDRED}] * 3}, "30,000"),
        ({"seed": HUNDRED, "sweep": {"alphas": HUNDRED, "experiments": [{}, {}]}}, "20,100"),
        (
            {
                "datasets": ["a", {"name": "b", "defaults": {"seed": HUNDRED}}],
                "experiments": [{"batch_size": HUNDRED}, {"dataset": "b", "batch_size": HUNDRED}],
            },
            "20,100",
        ),
        ({"prior": {f"key{i}": [0, 1] for i in range(15_000)}}, "far more"),
    ],
)
def test_too_many_runs_are_refused_by_counting(config, count):
    with pytest.raises(InputError, match=f"{MAX_RUNS:,} runs.* make {count}\\."):
        StudySettings.split({"datasets": ["a"]} | config)
