"""Input past a stated limit is refused, with the limit in the message."""

import os

import pytest
import yaml

from pacssl.config.file import parse_config, read_config
from pacssl.config.grid import MAX_RUNS, count_points, grid, points, recipe_at
from pacssl.config.study_settings import StudySettings
from pacssl.utils.errors import InputError

LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}\n" for i in range(12)
)
HUNDRED = list(range(2, 102))


def planned(**config):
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
def test_a_number_past_its_ceiling_is_refused(text, limit):
    with pytest.raises(InputError, match=limit):
        planned(**parse_config(text, "c.yaml"))


def test_counts_may_be_written_with_an_exponent_and_passes_may_be_zero():
    settings, _ = planned(**parse_config("sigma: {images: 1e5}\nmeasure: {passes: 0}", "c.yaml"))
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


def test_the_count_is_that_of_the_points():
    layer = {
        "seed": [0, [1, 2]],
        "loss": [{"beta": [1, 2]}, "bt"],
        "encoder": {"arguments": {"sizes": [1, 2]}},
    }
    assert count_points(layer) == len(list(points(layer))) == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "250,000 characters"),
        (MERGES, "250,000 characters"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 100}]", "250,000 characters"),
        ("#" * 250_001, "250,000 characters"),
        ("seed: &a [*a]", "contains itself"),
        ("prior: &a {epochs: *a}", "contains itself"),
        ("seed: " + "[" * 40 + "]" * 40, "32 levels"),
        ("seed: " + "[" * 50_000, "32 levels"),
        ("seed: " + "9" * 5_000, "is not YAML"),
        ("? [a]\n: 1", "unhashable"),
        ("", "holds no"),
    ],
    ids=lambda value: value[:20],
)
def test_a_hostile_file_is_refused(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "c.yaml")


@pytest.mark.parametrize("text", [LAUGHS, "seed: &a [*a]"], ids=["nested", "circular"])
def test_aliases_are_refused_in_a_config_that_snakemake_parsed(text):
    with pytest.raises(InputError, match="alias"):
        StudySettings.split(yaml.safe_load(text))


def test_ordinary_aliases_work():
    config = parse_config("prior: &fit {epochs: 3}\nposterior: {<<: *fit, eta: 2}", "c.yaml")
    assert config["posterior"] == {"epochs": 3, "eta": 2}


def test_a_pipe_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "c.yaml")
    with pytest.raises(InputError, match="pipe"):
        read_config(tmp_path / "c.yaml")
