"""Runs that fine-tune, from the config to the deployed classifier."""

import json
import shutil
from contextlib import chdir

import numpy as np
import onnxruntime
import pytest
from core_support import Killed, blocks
from miniature import numbers, run_in_process

from pacssl import InputError, load, verify
from pacssl.cli.main import main
from pacssl.config.loading import parse_config
from pacssl.data.store import open_dataset
from pacssl.deploy.deployed import DeployedModel
from pacssl.evaluation.sample import Units, last_fold
from pacssl.report.pages.summary import summarise_study
from pacssl.stages import finetuning
from pacssl.store.records import read_stage_record
from pacssl.store.tensor_files import CheckpointFile
from pacssl.study.study import Study

LEARNS = {"epochs": 6, "batch_size": 16, "learning_rate": 0.02, "mirror_average": True}
LEARNS_NOTHING = {"epochs": 1, "learning_rate": 1e-30}
CONFIG = {
    "datasets": [{"name": "tints", "path": "images.npz", "group": "groups"}],
    "encoder": {"name": "compact", "dim": 4, "arguments": {"width": 1}, "precision": "float32"},
    "prior": {"kind": "random"},
    "finetune": LEARNS,
    "certificate": {"max_error": 0.3, "coverage": 0.8, "negative": "0", "sensitivity": 0.7},
}


def write_images(folder):
    """Pairs of images whose class is a tint, which random features drown in noise."""
    rng, groups = np.random.default_rng(0), np.arange(400) // 2
    tints = 25 * np.eye(3)[groups % 3, None, None] + rng.uniform(60, 160, (400, 1, 1, 1))
    images = (tints + rng.normal(0, 20, (400, 8, 8, 3))).clip(0, 255).astype("u1")
    np.savez(folder / "images.npz", images=images, labels=groups % 3, groups=groups)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    write_images(folder := tmp_path_factory.mktemp("finetuned"))
    return run_in_process(folder, CONFIG)


@pytest.fixture
def project(study, tmp_path):
    return shutil.copytree(study.parents[1], tmp_path / "project")


def record(study, stage):
    (path,) = study.glob(f"*/*/{stage}.json")
    return read_stage_record(path)


def dataset_of(study):
    return open_dataset(next(study.glob("data/*")))


def test_the_winner_alone_is_certified_with_every_claim_on_a_classifier(study):
    values = numbers(study)
    assert values["trial.top1_error"] == values["trial.finetuned.top1_error"]
    assert values["trial.top1_error"] < values["trial.probe.top1_error"]
    certificates = [verify(path) for path in study.glob("runs/*/certificates/*.json")]
    claims = "top1_error class_error answered_error abstention set_miss miss_rate false_alarm"
    assert {c.quantity for c in certificates} == {f"holdout.{name}" for name in claims.split()}
    for certificate in certificates:
        assert "for the fine-tuned network" in certificate.claim
        assert "probe" not in certificate.claim and "mirror image" in certificate.predictor
    assert not list(study.glob("*/*/holdout.json")) + list(study.glob("*/*/posterior.json"))
    assert "Validation chose the fine-tuned network" in " ".join(summarise_study(study).split())


def test_a_record_cannot_name_another_network_than_it_measured(project):
    (path,) = project.glob("results/*/runs/*/certificates/holdout.top1_error.json")
    path.write_text(path.read_text().replace('"finetune": "', '"prior": "'))
    with pytest.raises(InputError, match="misstates whether the network that was measured"):
        verify(path)


def test_deployment_gives_the_certified_predictions_whatever_the_batch_or_the_side(study, folder):
    model, images = DeployedModel(study), np.array(dataset_of(study).certificate.images)
    certified = model.certified_predictions.held_out.logits
    assert main(["export", str(study)]) == 0
    session = onnxruntime.InferenceSession("model.onnx")
    claims = json.loads(session.get_modelmeta().custom_metadata_map["claims"])
    assert claims["holdout.top1_error"]["claim"] == model.certificates["holdout.top1_error"].claim
    for logits in (
        model.classify(images)[0],
        model.classify(images[:, :, ::-1].copy())[0],
        np.concatenate([model.classify(image[None])[0] for image in images]),
        session.run(["logits"], {"images": images})[0],
    ):
        np.testing.assert_allclose(logits, certified, atol=1e-4 * np.abs(certified).max())

    loaded = load(study)
    assert loaded.classify(images) == [loaded.classes[label] for label in certified.argmax(1)]
    assert loaded.certificates.keys() == model.certificates.keys()
    with pytest.raises(InputError, match="certifies its fine-tuned network"):
        load(study, "prior-mean")


def test_no_image_or_label_of_validation_or_of_a_later_split_reaches_the_weights(
    study, tmp_path, monkeypatch
):
    """The head starts as a probe here, and the BatchNorm statistics are estimated."""
    config = CONFIG | {"batch_size": 10, "prior": {"epochs": 1}, "finetune": LEARNS | {"epochs": 1}}
    first_unseen = last_fold(Units.of(dataset_of(study).prior.groups)).edges[0]

    def weights(first_changed):
        class WithOtherImages(finetuning.EncoderRun):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                arrays = vars(self.dataset.everything)
                for name, largest in ("images", 255), ("labels", 2):
                    arrays[name] = np.array(arrays[name])
                    arrays[name][first_changed:] = largest - arrays[name][first_changed:]

        monkeypatch.setattr(finetuning, "EncoderRun", WithOtherImages)
        (folder := tmp_path / str(first_changed)).mkdir()
        write_images(folder)
        return record(run_in_process(folder, config, "finetune"), "finetune").checksum

    assert weights(400) == weights(first_unseen) != weights(first_unseen - 1)


def test_a_killed_job_resumes_and_ends_as_an_unbroken_one(study, tmp_path, monkeypatch):
    save, saves = CheckpointFile.save, []

    def save_and_die(checkpoint, state, done):
        saves.append(done)
        if done == 9:
            save(checkpoint, state, done)
            raise Killed

    monkeypatch.setenv("PACSSL_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(CheckpointFile, "save", save_and_die)
    write_images(tmp_path)
    with pytest.raises(Killed):
        run_in_process(tmp_path, CONFIG, "finetune")
    resumed = run_in_process(tmp_path, CONFIG, "finetune")
    assert saves == list(range(1, len(saves) + 1))
    assert record(resumed, "finetune").checksum == record(study, "finetune").checksum


def test_other_settings_retrain_no_prior_and_are_another_attempt_which_the_probe_may_win(project):
    config = CONFIG | {"finetune": LEARNS_NOTHING}
    with chdir(project):
        due = [task.stage for task in Study(config).wanted() if not task.up_to_date]
    assert due[:4] == ["finetune", "validation", "winner", "certificate"]
    study = run_in_process(project, config)
    model = load(study)
    top1 = model.certificates["holdout.top1_error"]
    assert "attempt 2" in top1.claim and "the prior's mean network" in top1.claim
    assert "Validation chose the probe" in " ".join(summarise_study(study).split())
    predicted = np.array(model.classify(dataset_of(study).certificate.images), int)
    assert (predicted == DeployedModel(study).certified_predictions.held_out.predicted).all()
    with pytest.raises(InputError, match="its probe won"):
        load(study, "finetuned")


def test_the_probe_is_validated_on_the_priors_mean_whatever_its_noise(study, project):
    noisy = CONFIG | {"prior": {"kind": "random", "sigma": 10}, "finetune": LEARNS_NOTHING}
    values = numbers(run_in_process(project, noisy))
    assert values["trial.probe.top1_error"] == numbers(study)["trial.probe.top1_error"]


def test_of_several_candidates_only_the_best_is_scored_and_it_has_the_whole_delta(project):
    shutil.rmtree(project / "results/.tries")
    shutil.rmtree(project / "results/study/.attempts")
    study = run_in_process(project, CONFIG | {"finetune": [LEARNS_NOTHING, LEARNS]})
    (scores,) = study.glob("runs/*/winner.safetensors")
    assert len(list(study.glob("runs/*/winner.json"))) == 2
    assert {path.parents[1] for path in study.glob("runs/*/certificates/*")} == {scores.parent}
    top1 = load(study).certificates["holdout.top1_error"]
    assert "fine-tuned" in top1.claim and top1.statistics["candidates"] == 1


def test_a_frozen_encoder_trains_from_its_own_weights_and_keeps_its_statistics(folder):
    write_images(folder)
    (folder / "nets.py").write_text(
        """if True:
        import torch
        from torch import nn

        def Gray():
            net = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1))
            nn.init.constant_(net[0].weight, 1), nn.init.zeros_(net[0].bias)
            return net
        """
    )
    from nets import Gray

    encoder = {"name": "nets:Gray", "frozen": True}
    data = CONFIG["datasets"][0] | {"unseen": True}
    config = {"datasets": [data], "encoder": encoder, "finetune": {"learning_rate": 0.1}}
    model = load(run_in_process(folder, config), backbone=Gray())
    assert "fine-tuned" in model.certificates["holdout.top1_error"].claim  # gray shows no tint
    assert model.module().encoder.backbone.module[1].running_var.tolist() == [1] * 4


def test_the_examples_of_the_docs_have_the_runs_that_they_say(project):
    both, search, labels_alone = (
        parse_config(text, "the docs") for text in blocks("finetuning.md", "yaml")
    )
    base = {"datasets": CONFIG["datasets"], "batch_size": 10}
    with chdir(project):
        plain, runs = Study(base).runs[0], Study(base | both).runs
        assert [(run.prior_name, run.candidates) for run in runs] == [(plain.prior_name, 2)] * 2
        assert runs[0].name == plain.name
        assert [run.candidates for run in Study(base | search).runs] == [1, 1]
        assert not Study(base | labels_alone).runs[0].recipe.has_learnt_features


def test_images_without_labels_are_refused_before_any_training(folder):
    np.savez(
        "images.npz", images=np.random.default_rng(0).integers(256, size=(99, 8, 8), dtype="u1")
    )
    with pytest.raises(InputError, match="finetune: it trains on labels"):
        Study(
            {"datasets": [{"name": "a", "path": "images.npz"}], "batch_size": 8, "finetune": True}
        )


def test_the_flag_writes_a_config_that_fine_tunes_without_mirroring(folder, capsys):
    images = np.random.default_rng(0).integers(256, size=(80, 8, 8), dtype="u1")
    np.savez("digits.npz", images=images, labels=np.arange(80) % 2)
    assert main(["init", "--data", "digits.npz", "--finetune"]) == 0
    (run,) = Study(parse_config((folder / "pacssl.yaml").read_text(), "the starter")).runs
    assert not (run.recipe.finetune.views.flip or run.recipe.finetune.mirror_average)
    capsys.readouterr()
    assert main(["run", "--data", "digits.npz", "--finetune", "--estimate", "--json"]) == 0
    estimate = json.loads(capsys.readouterr().out)
    assert estimate["trainings"] == 2 and "posterior" not in estimate["stages"]
    assert estimate["stages"]["finetune"]["seconds"] > estimate["stages"]["winner"]["seconds"]
