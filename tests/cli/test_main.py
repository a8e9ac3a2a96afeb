"""What all commands share: a quick start, plain errors, and safe output."""

import re
import subprocess
import sys

import pytest
from miniature import stripes
from PIL import Image

from pacssl.cli.main import COMMANDS, main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--data", "few"], "has 12 distinct images, and a run needs at least 50"),
        (["run", "--data", "few", "--out", "few"], "Give --out a folder outside"),
        (["run", "--data", "absent"], "absent"),
        (["run", "absent.yaml"], "There is no config file"),
        (["run", "--size", "32"], "need --data"),
        (["run", "--json"], "goes with --estimate"),
        (["status", "few"], "No study has begun in few"),
        (["status", "absent"], "absent is not a folder"),
        (["init", "few"], "exists already"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    for index, image in enumerate(stripes(12)[0]):
        (subfolder := tmp_path / "few" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(subfolder / f"{index}.png")
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pacssl", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pacssl.cli.main" in imports
    assert not re.search(r"\b(torch|numpy|pydantic|snakemake)\b", imports)


def test_control_characters_reach_neither_stream(folder, capsys):
    for _ in range(2):  # the second call fails, since the file exists
        main(["init", "a\x1b[2J.yaml"])
    out, err = capsys.readouterr()
    assert "Wrote a\\x1b[2J.yaml" in out and "a\\x1b[2J.yaml exists" in err


def test_a_usage_error_escapes_the_file_name_that_it_quotes(capsys):
    with pytest.raises(SystemExit):
        main(["status", "a", "b\x1b[2J"])
    assert "unrecognized arguments: b\\x1b[2J" in capsys.readouterr().err


def test_a_python_warning_is_escaped_too():
    script = """import warnings, pacssl.cli.main, pacssl.cli.verify
pacssl.cli.verify._verify = lambda arguments: warnings.warn(f"{arguments.paths[0]} is odd")
pacssl.cli.main.main()"""
    command = [sys.executable, "-c", script, "verify", "a\x1b[2J"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert shown == "Warning: a\\x1b[2J is odd\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_its_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: pacssl {command} [-h]")
