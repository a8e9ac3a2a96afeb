"""`pacssl export`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from core_support import blocks

from pacssl import InputError, load, verify
from pacssl.cli.main import main
from pacssl.deploy.deployed import DeployedModel
from pacssl.deploy.exporting import (
    claims_without_comparison,
    compare_export,
    find_certificate_split,
)
from pacssl.deploy.onnx_file import convert_module, torch_runner
from pacssl.store.finished_runs import open_run
from pacssl.utils.storage import file_digest

RECORDS = Path("model.onnx.certificates")


def export(*arguments):
    assert main(["export", *map(str, arguments)]) == 0
    session = onnxruntime.InferenceSession("model.onnx")
    texts = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(text) for key, text in texts.items()}


def test_the_example_of_the_docs_predicts_as_predict_does(project, folder, predict):
    session, metadata = export(project)
    assert [(i.name, i.type, i.shape) for i in session.get_inputs()] == [
        ("images", "tensor(uint8)", ["n", 12, 12, 3])
    ]
    assert [output.name for output in session.get_outputs()] == ["logits", "embedding"]
    assert "in 0 labels, in 0 abstentions, in 0 sets, in 0 positive calls" in metadata["comparison"]
    record = load(project, "prior-mean").certificates["holdout.answered_error"]
    assert metadata["claims"][record.quantity]["claim"] == record.claim
    assert [path.name for path in folder.glob("[!.]*")] == ["model.onnx"]
    assert [(o.domain, o.version) for o in onnx.load("model.onnx").opset_import] == [("", 20)]
    assert b"trained.py" not in Path("model.onnx").read_bytes()

    rows = predict(project, project / "photos/green")
    assert {row["abstain"] for row in rows} == {True, False}
    Path("example.py").write_text(blocks("deployment.md", "python")[0])
    driver = """if True:
        import runpy, shutil, sys
        sys.modules.update(pacssl=None, torch=None)
        for file in sys.argv[1:]:
            shutil.copy(file, "photo.jpg")
            runpy.run_path("example.py")
    """
    files = [row.pop("file") for row in rows]
    lines = subprocess.check_output([sys.executable, "-c", driver, *files]).splitlines()
    for line, row in zip(lines, rows, strict=True):
        confidence = pytest.approx(row["confidence"], abs=1e-4)
        assert json.loads(line) == row | {"confidence": confidence}


def test_an_encoder_in_bfloat16_is_certified_as_exported(photos, release, folder):
    shutil.copytree(photos, "photos")
    encoder = "--encoder torch.nn:Flatten"
    assert (
        main(
            [
                "certify",
                "photos",
                *f"{encoder} --precision bfloat16 --limit 24 --coverage 0.6".split(),
            ]
        )
        == 0
    )
    Path("photos").rename("moved")
    shutil.rmtree("certificates/results")
    assert main(["export", "certificates", *encoder.split(), "--data", "moved/green"]) == 1
    assert not Path("model.onnx").exists()

    session, metadata = export("certificates", *encoder.split(), "--data", "moved")
    records = {path.stem: verify(path) for path in RECORDS.glob("*.json")}
    assert main(["verify", str(RECORDS)]) == 0 and "bfloat16" in metadata["comparison"]
    assert {k: c["claim"] for k, c in metadata["claims"].items()} == {
        k: record.claim for k, record in records.items()
    }
    top1, sets = records["holdout.top1_error"], records["holdout.set_miss"]
    assert top1.provenance["export"]["sha256"] == file_digest(Path("model.onnx"))
    assert "ONNX" in top1.predictor and "holdout.loss" not in records
    split = find_certificate_split(open_run(Path("certificates")), folder / "scratch", "moved")
    logits, _ = session.run(None, {"images": np.array(split.images)})
    assert top1.statistics["errors"] == (logits.argmax(1) != split.labels).sum()
    model = load("certificates", backbone=torch.nn.Flatten())
    before = model.certificates["holdout.set_miss"].statistics["threshold"]
    assert metadata["least_chance"] == sets.statistics["threshold"] != before

    # Another export takes its place, and its records go.
    _, metadata = export(release / "results/finished")
    assert "48 certifying images" in metadata["comparison"] and not RECORDS.exists()
    assert "holdout.top1_error" in metadata["claims"] and metadata["least_chance"] is None


def test_a_decision_that_differs_is_counted_and_certified(project, folder):
    model = DeployedModel(project)
    split, exact = find_certificate_split(model.run, folder), torch_runner(model.module)
    right = exact(split.images)[0].argmax(1) == split.labels
    victim = split.images[right.argmax()]

    def faulty(images):
        return [exact(images)[0] * np.where((images == victim).all((1, 2, 3)), -1, 1)[:, None]]

    claims = compare_export(model, faulty, split)
    old, new = (c["holdout.top1_error"] for c in (model.certificates, claims.certificates))
    assert claims.recertified and "in 1 label," in claims.comparison
    for record in claims.certificates.values():
        record.save("record.json")
        assert "ONNX" in verify("record.json").predictor
    assert new.statistics["errors"] == old.statistics["errors"] + 1 and new.bound > old.bound


def test_a_custom_module_without_labels_or_images(images, folder, capsys):
    np.savez("images.npz", images=images["images"])
    assert main(["certify", "images.npz", "--encoder", "torch.nn:Flatten"]) == 0
    assert "holdout.loss" in load("certificates", backbone=torch.nn.Flatten()).certificates
    Path("images.npz").unlink()
    shutil.rmtree("certificates/results")
    session, metadata = export("certificates", "--encoder", "torch.nn:Flatten")
    assert [output.name for output in session.get_outputs()] == ["embedding"]
    assert "NOT compared" in metadata["comparison"] and "--data PATH" in capsys.readouterr().out
    assert metadata["claims"] == {}
    assert main(["predict", "certificates", ".", "--encoder", "torch.nn:Flatten"]) == 1
    assert "no labels" in capsys.readouterr().err


def test_without_the_comparison_an_unmet_target_still_abstains(images, folder):
    np.savez("images.npz", **images)
    encoder = ["--encoder", "torch.nn:Flatten"]
    assert main(["certify", "images.npz", *encoder, "--max-error", "0.001"]) == 3
    claims = claims_without_comparison(DeployedModel(Path("certificates"), encoder[1]), "")
    assert not claims.certificates and claims.decisions.abstains(np.eye(3)).all()


def test_a_module_that_fixes_the_number_of_images_is_refused(project):
    module = load(project, "prior-mean").module()
    module.encoder.head.register_forward_hook(lambda _, given, out: out.view(len(out), -1))
    with pytest.raises(InputError, match=r"images\.shape\[0\]"):
        convert_module(module, (12, 12, 3), ["logits", "embedding"])


def test_overwrites_nothing_but_an_export(project, folder, capsys):
    onnx.save(onnx.helper.make_model(onnx.GraphProto()), "other.onnx")
    Path("notes.txt").write_text("mine")
    shutil.copytree(next(project.glob("results/*/runs/*/certificates")), RECORDS)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for out in ("other.onnx", "notes.txt", ".", "model.onnx"):
        assert main(["export", str(project), "--out", out]) == 1
        assert "is in the way" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_missing_extra_names_itself(project, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert main(["export", str(project)]) == 1
    assert "pacssl[onnx]" in capsys.readouterr().err
