"""What `pacssl run` refuses before any work."""

import json

import pytest
from miniature import CONFIG

from pacssl.cli.main import main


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


def test_the_workflows_refusal_is_shown_alone(folder, capsys):
    (folder / "study.yaml").write_text(json.dumps(CONFIG))
    assert main(["run", "study.yaml"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("pacssl run: ") and "stripes.npz" in line
