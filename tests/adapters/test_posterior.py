"""`certify_posterior`, as a user's script calls it. Its coverage is in `tests/certificates/`."""

import math
import random
import re
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from core_support import assert_same, blocks, seeded
from miniature import ROOT
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import pacssl
from pacssl import GaussianModule, InputError, certify_posterior

IMAGES = torch.rand(60, 1, 4, 4, generator=seeded())
LABELS = (IMAGES.mean((1, 2, 3)) > 0.5).long()
FAST = {"passes": 1, "units_per_draw": 20}
ERROR, LOSS = "certified.top1_error", "certified.loss"


def posterior_of(*layers, outputs=2):
    module = nn.Sequential(nn.Flatten(), nn.Linear(16, 5), *layers, nn.Linear(5, outputs))
    return GaussianModule(module, sigma=0.01).posterior()


def noisy(images):
    return images + 0.1 * torch.randn_like(images) + 0.01 * (np.random.rand() + random.random())


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, rows):
        return self.function(rows)


class Spread(pacssl.Loss):
    weight: float = 2.0

    def terms(self, pairs):
        return {"pull": 1 - pairs.positive, "push": self.weight * pairs.squared_cosine}

    def ranges(self):
        return {"pull": (0, 2), "push": (0, self.weight)}


def test_the_script_in_the_readme(capsys):
    (script,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())
    exec(script, names := {})
    certificate, posterior = names["certificate"], names["posterior"]
    assert capsys.readouterr().out == f"{certificate.claim}\n"
    error = (posterior(names["images"]).argmax(1) != names["labels"]).float().mean()
    assert error < certificate.bound < 0.4 and certificate.kl == posterior.exact_kl() > 10


def test_the_scripts_in_the_manual(capsys):
    pretext, published = blocks("library.md", "python")
    exec(pretext, names := {})
    certificate = names["certificates"][LOSS]
    assert "crops of at least 50% of the area" in certificate.claim
    assert certificate.bound < 3 * (1 - 1 / 4)  # the loss of an encoder that has collapsed
    exec(published, {})
    assert float(capsys.readouterr().out.split()[-2]) == pytest.approx(1.418, abs=1e-3)


def test_records_verify_without_torch_or_the_class_and_state_the_premises(tmp_path):
    posterior = posterior_of()
    losses = {"own": {"loss": Spread, "weight": 3}, "simclr": {"loss": "simclr", "tau": 0.2}}
    for name, loss in losses.items():
        found = certify_posterior(posterior, IMAGES, LABELS, views=noisy, **loss, **FAST)
        assert set(found) == {ERROR, LOSS, "certified.zero_one"}
        for quantity, certificate in found.items():
            certificate.save(tmp_path / name / f"{quantity}.json")
            assert sum(part["delta"] for part in certificate.ledger) == pytest.approx(0.04)
            premises = " ".join(certificate.assumptions)
            assert "independent draws" in premises and "chosen without them" in premises
    code = "import sys; from pacssl.cli.main import main; sys.modules['torch'] = None; "
    subprocess.run(
        [sys.executable, "-c", f"{code}exit(main(['verify', '.']))"], cwd=tmp_path, check=True
    )


def test_it_leaves_the_module_the_images_and_the_random_state_alone():
    posterior, images = posterior_of(nn.BatchNorm1d(5), nn.Dropout()).train(), IMAGES.clone()
    before = deepcopy(posterior.state_dict())

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1:3], random.getstate()

    def run(**options):
        found = certify_posterior(posterior, images, views=lambda x: x.copy_(noisy(x)), **options)
        return found[LOSS].statistics

    start, first = repr(states()), run(**FAST)
    assert repr(states()) == start and posterior.training
    assert_same(posterior.state_dict(), before)
    assert_same(images, IMAGES)
    torch.manual_seed(5)
    assert run(**FAST) == first != run(seed=1, **FAST)


def test_a_dataset_gives_what_its_tensors_give(monkeypatch):
    posterior = posterior_of()
    expected = certify_posterior(posterior, IMAGES, labels=LABELS, **FAST)
    as_numpy = list(zip(IMAGES.numpy(), LABELS.tolist(), strict=True))
    with torch.inference_mode():
        assert certify_posterior(posterior, as_numpy, **FAST) == expected
    assert certify_posterior(posterior, list(IMAGES), LABELS.numpy(), **FAST) == expected
    monkeypatch.setattr("pacssl.adapters.user_images._CACHE_BYTES", 0)
    assert certify_posterior(posterior, TensorDataset(IMAGES, LABELS), **FAST) == expected


def test_a_name_a_class_and_an_instance_are_the_same_loss():
    posterior, instance = posterior_of(), pacssl.VICReg(lam=3, dim=2, batch_size=250)
    first, *others = (
        certify_posterior(posterior, IMAGES, views=pacssl.Views(), **loss, **FAST)
        for loss in ({"lam": 3}, {"loss": pacssl.VICReg, "lam": 3}, {"loss": instance})
    )
    assert others == [first, first] and "VICReg loss (β = 1, λ = 3)" in first[LOSS].claim


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_the_error_is_that_of_the_largest_logit_and_nan_is_wrong(dtype):
    logits = torch.tensor([[0, -math.inf], [0, 1], [math.nan, 0]]).repeat(20, 1)
    logits[:, 0] += torch.arange(60) / 128  # so that no two are copies
    module = nn.Sequential(Apply(lambda rows: rows))
    module.unused = nn.Parameter(torch.zeros(1))
    posterior = GaussianModule(module, 0.1).posterior().to(dtype)
    with torch.autocast("cpu"), torch.inference_mode():
        found = certify_posterior(posterior, logits, [0] * 60, copies="keep", **FAST)[ERROR]
    assert found.statistics["terms"]["top1_error"]["mean"] == pytest.approx(2 / 3)


def test_copies_and_groups_count_once():
    def units(images, **options):
        labels = [0] * len(images)
        return certify_posterior(posterior_of(), images, labels, passes=1, **options)[ERROR].n

    repeated = IMAGES[:20].repeat(3, 1, 1, 1)
    assert units(torch.cat([IMAGES[:20], IMAGES[:4]])) == 20
    assert (units(repeated, copies="group"), units(repeated, copies="keep")) == (20, 60)
    assert units(IMAGES, groups=torch.arange(60) % 10) == 10
    with pytest.raises(InputError, match="40 of the 60 images repeat another"):
        units(repeated)


def test_a_masked_logit_does_not_hide_that_images_are_mixed():
    masked = Apply(lambda rows: rows - rows.mean(0) + torch.tensor([0, 0, -math.inf]))
    posterior = GaussianModule(nn.Sequential(nn.Flatten(), nn.Linear(16, 3), masked), 0.01)
    with pytest.raises(InputError, match="couples the images"):
        certify_posterior(posterior, IMAGES, LABELS)


def test_statistics_that_were_learnt_from_the_sample_are_refused():
    posterior = posterior_of(nn.BatchNorm1d(5))
    posterior.network.train()(IMAGES)
    with pytest.raises(InputError, match="running_mean"):
        certify_posterior(posterior, IMAGES, LABELS)


def test_a_second_call_of_posterior_does_not_hide_what_was_learnt():
    trained = posterior_of()
    trained.mean.data += 0.01  # one σ for each weight, which is half a nat
    saved_once, saved_twice = (GaussianModule(trained.mean_module(), 1) for _ in range(2))
    saved_once.load_state_dict(trained.state_dict())
    saved_twice.load_state_dict(trained.posterior().state_dict())
    found = certify_posterior(saved_once, IMAGES, LABELS, **FAST)[ERROR]
    assert found.kl == pytest.approx(len(trained.mean) / 2, rel=1e-3)
    reset = deepcopy(trained)
    reset.reset_prior()
    for posterior in trained.posterior(), saved_once.posterior(), saved_twice, reset:
        with pytest.raises(InputError, match="was itself a posterior"):
            certify_posterior(posterior, IMAGES, LABELS)
    assert certify_posterior(reset, IMAGES, LABELS, unseen_by_prior=True, **FAST)[ERROR].kl == 0


@pytest.mark.parametrize("cache", [0, 2**30])
@pytest.mark.parametrize(
    "transform", [lambda x: x.flip(-1) if random.random() < 0.5 else x, lambda x: x.sub_(0.5)]
)
def test_a_dataset_that_changes_as_it_is_read_is_refused(transform, cache, monkeypatch):
    class Transformed(TensorDataset):
        def __getitem__(self, row):
            return transform(self.tensors[0][row]), LABELS[row]

    monkeypatch.setattr("pacssl.adapters.user_images._CACHE_BYTES", cache)
    with pytest.raises(InputError, match="another image each time"):
        certify_posterior(posterior_of(), Transformed(IMAGES.clone()))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(5, track_running_stats=False), "couples the images"),
        (Apply(lambda rows: nn.functional.dropout(rows)), "or is random"),
        (Apply(lambda rows: rows * math.nan), "not finite"),
        (Apply(lambda rows: rows.mean(0)), "a row for each image"),
        (nn.Linear(3, 5), "fails on torch.float32 of shape"),
    ],
)
def test_an_unfit_module_is_refused(layer, message):
    with pytest.raises(InputError, match=message):
        certify_posterior(posterior_of(layer), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to certify"),
        ({"labels": LABELS + 1}, "It gives 2, and the labels run from 1 to 2"),
        ({"labels": LABELS - 1}, "run from -1"),
        ({"labels": LABELS[1:]}, "each of the 60 images"),
        ({"labels": LABELS, "delta": 1}, "delta"),
        ({"labels": LABELS, "passes": 0}, "passes"),
        ({"labels": LABELS, "dleta": 0.1}, "`dleta` is no argument"),
        ({"labels": LABELS, "posterior": nn.Linear(16, 2)}, "Wrap the module"),
        ({"images": DataLoader(TensorDataset(IMAGES, LABELS))}, "is a DataLoader"),
        ({"images": [("a.png", 0), ("b.png", 1)]}, "gives a str"),
        ({"views": IMAGES}, "must be a function"),
        ({"views": lambda x: (x, x)}, "one view of each image"),
        ({"views": noisy, "loss": "simclr", "lam": 3}, "simclr has no lambda"),
        ({"views": noisy, "loss": Spread(dim=7, batch_size=2)}, "dim=7"),
        ({"views": noisy, "loss": "pacssl:VICReg"}, "built-in loss. Name it `vicreg`"),
        ({"views": noisy, "loss": nn.MSELoss()}, "a subclass of pacssl.Loss"),
        ({"views": pacssl.Views(), "images": IMAGES - 0.5}, "pixels from 0 to 1"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        certify_posterior(**{"posterior": posterior_of(), "images": IMAGES} | arguments)
