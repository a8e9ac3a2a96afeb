"""Which config `pacssl run` takes, and what it refuses before any work."""

import json
from pathlib import Path

import pytest
from miniature import CONFIG, ROOT

from pacssl.cli.main import main
from pacssl.cli.run import find_config


@pytest.mark.parametrize(
    ("data", "out"), [("photos", "photos"), ("photos", "photos/a/out"), ("results/photos", ".")]
)
def test_results_never_mix_with_the_images(folder, capsys, data, out):
    (folder / data).mkdir(parents=True)
    config = CONFIG | {"datasets": [{"name": "photos", "path": data}]}
    (folder / "study.yaml").write_text(json.dumps(config))
    for source in (["--data", data], ["study.yaml"]):
        assert main(["run", *source, "--out", out]) == 1
        assert "Give --out a folder outside them" in capsys.readouterr().err
    assert not any((folder / data).iterdir())


def test_a_secret_in_the_config_is_neither_written_nor_shown(folder, capsys):
    config = CONFIG | {"encoder": {"name": "a/b", "arguments": {"token": "hf_hush"}}}
    (folder / "study.yaml").write_text(json.dumps(config))
    assert main(["run", "study.yaml"]) == 1
    shown = capsys.readouterr().err
    assert "HF_TOKEN" in shown and "hf_hush" not in shown
    assert [path.name for path in folder.iterdir()] == ["study.yaml"]


def test_an_input_error_in_the_workflow_is_shown_as_one_line(folder, capsys):
    (folder / "study.yaml").write_text(json.dumps(CONFIG))
    assert main(["run", "study.yaml"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("pacssl run: ") and "stripes.npz" in line


def test_a_name_finds_a_shipped_config_unless_a_file_has_that_name(folder):
    names = {"demo": "config", "paper": "paper", "mnist-main": "published/mnist-main"}
    for name, shipped in names.items():
        assert find_config(name) == ROOT / "config" / f"{shipped}.yaml"
        Path(name).touch()
        assert find_config(name) == Path(name)
