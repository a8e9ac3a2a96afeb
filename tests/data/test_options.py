"""The settings that say how data is read, as flags and as keys, and input that must be refused."""

import argparse
import os

import pytest

from pacssl.cli.options import add_reading_options, dataset_keys, spell_keys_as_flags
from pacssl.config.data_settings import DataSettings
from pacssl.data import safeguards as ceilings
from pacssl.data.decoding import Decoding
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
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
        ("--group-pattern (", "--group-pattern: ( is no regular expression"),
        ("--pixel-range 9 0", "--pixel-range: give the value of black"),
    ],
)
def test_faults_name_the_flag(line, message):
    with pytest.raises(InputError) as raised:
        parsed(line)
    assert spell_keys_as_flags(str(raised.value)).startswith(message)


def test_keys_become_flags():
    message = "`skip_unreadable: true`, `label_column: none`, `exclude_labels`, `limit`, size"
    expected = "`--skip-unreadable`, `--label-column none`, `--exclude-label`, `limit`, size"
    assert spell_keys_as_flags(message) == expected


@pytest.mark.parametrize("name", ["a.png", "a.csv", "a.npz", "a.parquet", "t10k-images-idx3-ubyte"])
def test_a_pipe_is_refused_unopened(root, tmp_path, save, name):
    save("real.png")
    os.mkfifo(pipe := tmp_path / name)
    (root / name).symlink_to(pipe)
    for path, labels in [(root, None), (pipe, None), (root / "real.png", str(pipe))]:
        with pytest.raises(InputError, match="is a pipe"):
            list_files(DataSettings(name="own", path=str(path), labels=labels))
    with pytest.raises(InputError, match="not a regular file"):
        Decoding(shape=(8, 8, 1)).pixels(pipe)


def test_too_wide_a_table_is_refused(root, save):
    save("1.png")
    (root / "t.csv").write_text("1.png" + ",a" * ceilings.MAX_COLUMNS)
    settings = DataSettings(name="own", path=str(root))
    with pytest.raises(InputError, match="limits are 50,000 columns"):
        read_source(list_files(settings), settings)
