"""The settings that say how data is read, as flags and as keys."""

import argparse

import pytest

from pacssl.cli.options import add_reading_options, dataset_keys, spell_keys_as_flags
from pacssl.config.data_settings import DataSettings
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as


def parsed(line):
    parser = argparse.ArgumentParser()
    add_reading_options(parser)
    source = dataset_keys("here", parser.parse_args(line.split()))
    return validate_as(DataSettings, {"name": "own", **source}, "--")


def test_flags_set_their_keys():
    found = parsed("--exclude-label -1 --exclude-label x --label-column a --pixel-range 0 9")
    assert (found.exclude_labels, found.label_column, found.pixel_range) == (
        ["-1", "x"],
        "a",
        (0, 9),
    )
    assert parsed("").model_fields_set == {"name", "path"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--size 100000", "--size: must be less than or equal to 4096"),
        ("--group-pattern (", "--group-pattern: ( is not a regular expression"),
        ("--pixel-range 9 0", "--pixel-range: give the value of black"),
    ],
)
def test_errors_name_the_flag(line, message):
    with pytest.raises(InputError) as raised:
        parsed(line)
    assert spell_keys_as_flags(str(raised.value)).startswith(message)


def test_keys_become_flags():
    message = "`skip_unreadable: true`, `label_column: none`, `exclude_labels`, `limit`, size"
    expected = "`--skip-unreadable`, `--label-column none`, `--exclude-label`, `limit`, size"
    assert spell_keys_as_flags(message) == expected
