"""`pacssl inspect` shows what a run would read and store."""

import json

import numpy as np
import pytest
from PIL import Image

from pacssl.cli.main import main
from pacssl.data.store import read_names


def test_inspect_describes_even_two_images(root, capsys):
    (root / "dark").mkdir(), (root / "light").mkdir()
    Image.new("RGB", (9, 8), (0, 51, 0)).save(root / "dark/1.png")
    Image.new("RGB", (9, 8), (255, 51, 102)).save(root / "light/1.png")
    assert main(["inspect", str(root), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["classes"], found["shape"]) == (2, ["dark", "light"], [8, 9, 3])
    assert found["mean"] == pytest.approx([0.5, 0.2, 0.2])
    assert main(["inspect", str(root)]) == 0
    assert "dark (1), light (1)" in capsys.readouterr().out
    assert main(["inspect", str(root), "--size", "2"]) == 1
    assert "--size" in capsys.readouterr().err


def test_inspect_spells_out_the_control_characters_of_names(root, save, capsys):
    for number, folder in enumerate(["é\x1b[2J", "b\x9b\r\u202e"] * 10):
        save(f"{folder}/{number}.png")
    (root / "\x1b]0;title\x07.doc").write_text("")
    assert main(["inspect", str(root)]) == 0
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable()
    assert r"é\x1b[2J (10)" in printed and r"\x1b]0;title\x07.doc" in printed


def test_inspect_shows_the_split_of_a_run_and_refuses_nothing(root, save, inspect, prepared):
    for row in range(30):
        save(f"{'ab'[row % 2]}/{row}.png")
    for flags, purpose in {(): "training", ("--encoder", "no/such-model"): "frozen"}.items():
        shown, manifest = inspect(*flags), prepared(purpose=purpose).manifest
        roles = [split for split, size in manifest.sizes.items() for _ in range(size)]
        names = read_names(root.parent / "prepared", manifest)
        assert shown["roles"] == dict(zip(names, roles, strict=True)) and not shown["warnings"]
        assert (shown["sizes"], shown["units"]) == (manifest.sizes, manifest.units)
    (warning,) = inspect("--encoder", "no/such-model", "--weights", "none.pt")["warnings"]
    checkpoint = json.dumps({"overlay": {"file": __file__}})
    assert inspect("--encoder", "timm/net", "--arguments", checkpoint)["warnings"] == [warning]
    assert "`--unseen`" in warning
    assert "Too little data" in inspect("--group-pattern", "png")["warnings"][0]


def test_the_contact_sheet_shows_the_prior_split_as_it_is_stored(
    root, save, inspect, prepared, noise
):
    for row in range(12):
        save(f"{row}.png", noise(16, 48, 3))
    inspect("--sheet", str(sheet := root.parent / "sheet.png"), "--size", "12")
    stored, drawn = prepared(size=12).prior.images, np.asarray(Image.open(sheet))
    tiles = [drawn[y : y + 96 : 8, x : x + 96 : 8] for y in (0, 100, 200) for x in (0, 100, 200)]
    assert np.array_equal(tiles[: len(stored)], stored)
    assert main(["inspect", str(root), "--sheet", str(root / "sheet.png")]) == 1
