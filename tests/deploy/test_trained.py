"""`pacssl.load` on real, tiny runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from scipy.stats import norm

from pacssl import InputError, load
from pacssl.data.store import open_dataset


@pytest.fixture(scope="module")
def original(tmp_path_factory, train, images):
    return train(tmp_path_factory.mktemp("out"), images)


@pytest.fixture
def study(original, tmp_path):
    """Moved, and without its data."""
    return Path(
        shutil.copytree(original, tmp_path / "moved", ignore=shutil.ignore_patterns("data"))
    )


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def test_finds_the_run_from_any_folder_above_it(original):
    run = only(original, "runs/*")
    assert {load(folder).run for folder in (run, *run.parents[:4])} == {run.resolve()}


@pytest.mark.parametrize("head", [False, True])
def test_the_prior_mean_makes_the_errors_that_were_certified(original, study, head):
    model, data = load(study, "prior-mean"), open_dataset(only(original, "data/*"))
    certificate = model.certificates["holdout.top1_error" + "_projection" * head]
    split = data.certificate[: certificate.n]
    wrong = (
        np.array(model.classify(split.images, head=head)) != np.array(data.classes)[split.labels]
    )
    assert wrong.sum() == certificate.statistics["errors"] < certificate.n / 2


def test_the_drawn_network_is_the_one_that_was_certified(original, study):
    model, data = load(study, "drawn"), open_dataset(only(original, "data/*"))
    split, quantities = data.certificate[: model.certificates["drawn.loss"].n], model.certificates
    assert {"drawn.zero_one", "drawn.probe_supje", "drawn.probe_cross_entropy"} < set(quantities)

    def recorded(name):
        term = quantities[f"drawn.{name}"].statistics["terms"][name]
        return pytest.approx(term["mean"] * term["high"], rel=1e-5)

    for head, name in ((False, "top1_error"), (True, "top1_error_projection")):
        predicted = np.array(model.classify(split.images, head=head))
        assert np.mean(predicted != np.array(data.classes)[split.labels]) == recorded(name)
    # Few errors would not tell two networks apart. A real-valued loss does.
    name, targets = "probe_squared_loss_clean", np.eye(3)[split.labels]
    weights = load_file(only(study, "priors/*/pilot.safetensors"))[name]
    for predictor in ("drawn", "posterior-mean"):
        logits = load(study, predictor, seed=5).embed(split.images) @ weights
        loss = np.square(logits - targets).sum(1).mean()
        assert (loss == recorded(name)) == (predictor == "drawn")


def test_the_drawn_network_is_certified_with_the_log_ratio_of_its_stored_weights(study):
    def flat(stage, group):
        tensors = load_file(only(study, f"*/*/{stage}.safetensors"))
        return np.concatenate([tensors[n].ravel() for n in sorted(tensors) if n.startswith(group)])

    q, p = (
        norm.logpdf(
            flat("drawn", "mean").astype(float), flat(s, "mean"), flat(s, "deviation")
        ).sum()
        for s in ("posterior", "prior")
    )
    record = load(study, "drawn").certificates["drawn.loss"]
    assert record.statistics["log_ratio"] == pytest.approx(q - p, abs=1e-3) != 0


def test_each_predictor_has_its_own_certificates(study, images):
    outputs = set()
    for name, families in {
        "posterior": {"certified"},
        "drawn": {"drawn"},
        "prior-mean": {"holdout"},
        "posterior-mean": set(),
    }.items():
        model = load(study, name)
        assert {quantity.split(".")[0] for quantity in model.certificates} == families
        assert all(c.predictor == model.predictor for c in model.certificates.values())
        first, second = (model.embed(images["images"]).tobytes() for _ in range(2))
        assert (first == second) == (name != "posterior")
        outputs.add(first)
    assert len(outputs) == 4 and "no certificate covers" in repr(model)


def test_one_draw_serves_a_call_and_a_seed_repeats_it(study, images):
    copies = [images["images"][0]] * 300
    first, again, *unseeded = (load(study, seed=s).embed(copies) for s in (1, 1, None, None))
    assert np.array_equal(first, again) and not np.array_equal(*unseeded)
    np.testing.assert_allclose(first[0], first[-1], atol=1e-5)


def test_takes_images_in_every_form(study, images, tmp_path):
    model, pixels = load(study, "prior-mean"), images["images"][0]
    Image.fromarray(pixels).save(path := tmp_path / "one.png")
    forms = [path, str(path), Image.fromarray(pixels), pixels / 255]
    forms.append(torch.tensor(pixels).permute(2, 0, 1) / 255)
    expected = model.embed(pixels)
    assert expected.shape == (8,) and np.linalg.norm(expected) == pytest.approx(1)
    for form in forms:
        assert np.array_equal(model.embed(form), expected)
    assert model.classify(iter(forms)) == [model.classify(path)] * 5
    assert model.embed(images["images"][:1], head=False).shape == (1, 16)
    assert model.embed(np.zeros((7, 30, 20), "u1")).shape == (7, 8)
    for bad, message in (([], "no images"), ("nowhere.png", "nowhere.png"), (None, "Cannot read")):
        with pytest.raises(InputError, match=message):
            model.embed(bad)


@pytest.mark.parametrize("changed", ["prior", "pilot", "posterior", "bound"])
def test_leaves_out_a_certificate_that_does_not_match(study, changed):
    path = only(study, "runs/*/certificates/certified.loss.json")
    record = json.loads(path.read_bytes())
    (record if changed == "bound" else record["provenance"]["weights"])[changed] = 0
    path.write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="certified.loss"):
        certificates = load(study).certificates
    assert "certified.loss" not in certificates and "certified.zero_one" in certificates


def test_refuses_swapped_weights(study):
    shutil.copy(
        only(study, "priors/*/prior.safetensors"), only(study, "runs/*/posterior.safetensors")
    )
    with pytest.raises(InputError, match="not the file that its run recorded"):
        load(study)


def test_finds_the_prior_by_checksum_and_embeds_without_it(study, images):
    only(study, "priors/*").rename(study / "priors" / "renamed")
    assert load(study).classes == ["blue", "green", "red"]
    shutil.rmtree(study / "priors")
    with pytest.warns(UserWarning, match="left out"):
        model = load(study)
    assert not model.certificates and model.embed(images["images"]).shape == (120, 8)
    with pytest.raises(InputError, match="no prior weights"):
        load(study, "prior-mean")


def test_sweep_only_runs_embed_and_several_runs_are_listed(tmp_path, train, images):
    sweep = {"alphas": [0.1], "experiments": [{"loss": {"name": "scl"}}]}
    study = train(tmp_path, images, sweep=sweep, prior={"kind": "random"})
    with pytest.raises(InputError, match=r"(?s)2 runs.*scl.*vicreg"):
        load(study)
    assert load(only(study, "runs/*vicreg*")).certificates
    model = load(only(study, "runs/*scl*"))
    assert not model.certificates and len(model.embed(images["images"])) == 120
    with pytest.raises(InputError, match="only in the sweep"):
        model.classify(images["images"])


def test_an_unlabelled_gray_run_in_bfloat16(tmp_path, train, images):
    gray, encoder = images["images"][..., 0], {"dim": 8, "precision": "bfloat16"}
    model = load(train(tmp_path, {"images": gray}, encoder=encoder))
    features = torch.from_numpy(model.embed(gray[:3], head=False))
    assert len(features) == 3 and torch.equal(features, features.bfloat16().float())
    assert "certified.loss" in model.certificates and not model.classes
    with pytest.raises(InputError, match="no labels"):
        model.classify(gray)


def test_refuses_wrong_arguments(study):
    for arguments, message in (
        ({"run": study / "nowhere"}, "not a folder"),
        ({"run": study / "priors"}, "no trained run"),
        ({"predictor": "mean"}, "prior-mean"),
        ({"device": "gpu"}, "cuda"),
        ({"backbone": torch.nn.Flatten()}, "built-in"),
    ):
        with pytest.raises(InputError, match=message):
            load(**{"run": study} | arguments)


@pytest.mark.parametrize("predictor", ["prior-mean", "drawn"])
def test_a_fixed_predictor_is_a_module_of_its_own(study, images, predictor):
    model, pixels = load(study, predictor), torch.from_numpy(images["images"])
    module, other = model.module(), load(study, "posterior-mean").module()
    logits, embedding = module(pixels)
    assert not any(layer.training for layer in module.modules())
    assert np.array_equal(embedding, model.embed(pixels))
    assert [model.classes[label] for label in logits.argmax(1)] == model.classify(pixels)

    assert not torch.equal(other(pixels)[0], logits)
    if predictor == "prior-mean":  # it is deployed in float32, whatever it was trained in
        other.float()
    other.load_state_dict(module.state_dict())
    for tensor in module.state_dict().values():
        tensor.zero_()
    assert torch.equal(other(pixels)[0], logits)
    assert np.array_equal(embedding, model.embed(pixels))
    assert torch.equal(model.module()(pixels)[0], logits)
    with pytest.raises(ValueError, match="must be uint8"):
        other(pixels / 255)


def test_the_posterior_is_no_module(study):
    with pytest.raises(InputError, match="prior-mean"):
        load(study).module()
