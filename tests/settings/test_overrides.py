"""`--config` means what the same keys mean in a config file."""

import pytest
from snakemake.cli import parse_config
from snakemake.utils import update_config

from pacssl.cli.main import main
from pacssl.config.overrides import typed_overrides, with_nested_keys
from pacssl.utils.errors import InputError

FILE = {"budget": "null", "prior": {"epochs": 1, "sigma": 0.5}, "measure": {"units_per_draw": 8}}


def overridden(*entries):
    entries, config = list(with_nested_keys(["--config", *entries]))[1:], {}
    for layer in (FILE, parse_config(entries)):
        update_config(config, layer)
    return typed_overrides(config, entries)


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
    assert overridden(*entries) == FILE | expected


def test_only_the_entries_of_config_are_rewritten():
    given = ["a.tex", "-C", "prior.epochs=4", "--resources", "a.b=1", "--config=loss.tau=1"]
    changed = {2: "prior={epochs: 4}", 5: "--config=loss={tau: 1}"}
    assert list(with_nested_keys(given)) == [changed.get(k, one) for k, one in enumerate(given)]


@pytest.mark.parametrize("entry", ["epochs", "=4", "prior..epochs=4", "a=1", "prior.epochs=[4"])
def test_a_malformed_entry_is_refused_in_words(entry, folder, capsys):
    assert main(["run", "--", "--config", entry]) == 1
    assert capsys.readouterr().err.startswith("pacssl run: --config ")


def test_a_repeated_key_is_refused():
    with pytest.raises(InputError, match="epochs is given twice"):
        overridden("prior={epochs: 1, epochs: 2}")
