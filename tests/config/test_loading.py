"""Hostile config files are refused, and `--config` means what the same keys mean in a file."""

import os

import pytest
import yaml
from snakemake.cli import parse_config as parse_entries
from snakemake.utils import update_config

from pacssl.cli.main import main
from pacssl.config.loading import (
    nest_dotted_keys,
    parse_config,
    read_config,
    restore_override_types,
)
from pacssl.config.study_settings import StudySettings
from pacssl.utils.errors import InputError

NESTED_ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)
)


NESTED_MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}\n" for i in range(12)
)


FILE = {"budget": "null", "prior": {"epochs": 1, "sigma": 0.5}, "measure": {"units_per_draw": 8}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NESTED_ALIASES, "250,000 characters"),
        (NESTED_MERGES, "250,000 characters"),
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


@pytest.mark.parametrize("text", [NESTED_ALIASES, "seed: &a [*a]"], ids=["nested", "circular"])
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


def apply_overrides(*entries):
    entries, config = list(nest_dotted_keys(["--config", *entries]))[1:], {}
    for layer in (FILE, parse_entries(entries)):
        update_config(config, layer)
    return restore_override_types(config, entries)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["prior.epochs=4"], {"prior": {"epochs": 4, "sigma": 0.5}}),
        (["prior.epochs=4", "prior.epochs=[5, 6]"], {"prior": {"epochs": [5, 6], "sigma": 0.5}}),
        (["prior.epochs=4", "prior={sigma: 0.1}"], {"prior": {"epochs": 4, "sigma": 0.1}}),
        (["encoder.arguments.bias=false"], {"encoder": {"arguments": {"bias": False}}}),
        (["encoder.name=my.nets:Net, v=2"], {"encoder": {"name": "my.nets:Net, v=2"}}),
        (["measure={units_per_draw: null}"], {"measure": {"units_per_draw": None}}),
        (["measure={units_per_draw: ~}"], {"measure": {"units_per_draw": None}}),
        (["measure.units_per_draw="], {"measure": {"units_per_draw": None}}),
        (["budget=null"], {"budget": None}),
        (["datasets=[{name: 'null', size: null}]"], {"datasets": [{"name": "null", "size": None}]}),
        (["study=no", "seed=3"], {"study": "no", "seed": 3}),
    ],
)
def test_an_entry_sets_its_key_and_no_other(entries, expected):
    assert apply_overrides(*entries) == FILE | expected


def test_only_the_entries_of_config_are_rewritten():
    given = ["a.tex", "-C", "prior.epochs=4", "--resources", "a.b=1", "--config=loss.tau=1"]
    changed = {2: "prior={epochs: 4}", 5: "--config=loss={tau: 1}"}
    assert list(nest_dotted_keys(given)) == [changed.get(k, one) for k, one in enumerate(given)]


@pytest.mark.parametrize("entry", ["epochs", "=4", "prior..epochs=4", "a=1", "prior.epochs=[4"])
def test_a_malformed_entry_is_refused_with_a_message(entry, folder, capsys):
    assert main(["run", "--", "--config", entry]) == 1
    assert capsys.readouterr().err.startswith("pacssl run: --config ")


def test_a_repeated_key_is_refused():
    with pytest.raises(InputError, match="epochs is given twice"):
        apply_overrides("prior={epochs: 1, epochs: 2}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_the_same_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("budget: Café, réduit\t\r\nseed: 1\r\n".encode(encoding))
    assert read_config(tmp_path / "c.yaml") == {"budget": "Café, réduit", "seed": 1}


def test_a_repeated_key_in_a_file_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("prior: {epochs: 1}\nprior: {sigma: 1}\n")
    with pytest.raises(InputError, match="line 2: prior is given twice"):
        read_config(tmp_path / "c.yaml")
