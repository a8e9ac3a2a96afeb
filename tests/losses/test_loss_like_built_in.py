"""VICReg, written as a user's loss, is treated as the built-in one is."""

import json

import numpy as np
import pytest
import torch
from core_support import on_sphere

import pacssl
from pacssl import InputError
from pacssl.bounds.published import joint_embedding_transfer
from pacssl.cli.main import main
from pacssl.config.grid import recipe_at
from pacssl.evaluation.terms import check_custom_loss

CONTEXT = {"dim": 4, "batch_size": 250}
BUILT_IN = pacssl.VICReg(beta=2, lam=3, **CONTEXT)


class TwoTerms(pacssl.Loss):
    beta: float = 2.0
    lam: float = 3.0

    def terms(self, pairs):
        return {
            "pull": 2 * self.beta * (1 - pairs.positive),
            "push": self.lam * pairs.squared_cosine,
        }

    def ranges(self):
        return {"pull": (0, 4 * self.beta), "push": (0, self.lam)}

    def constant(self):
        return -self.lam / self.dim

    @property
    def supje_weights(self):
        return self.beta, self.lam


class OneKernel(TwoTerms):
    def terms(self, pairs):
        return {"both": sum(super().terms(pairs).values())}  # not symmetric

    def ranges(self):
        return {"both": (0, 4 * self.beta + self.lam)}

    @property
    def sensitivity(self):
        return 4 * self.beta + 2 * self.lam


def views(count, noise):
    content = on_sphere(count, 4)
    return (content + noise * on_sphere(count, 4, seed=seed) for seed in (1, 2))


@pytest.mark.parametrize("own", [TwoTerms, OneKernel])
def test_the_certified_loss_is_the_same(own, tmp_path):
    a, b = views(2000, 1.0)
    expected, found = (pacssl.certify_embeddings(a, b, loss) for loss in (BUILT_IN, own))
    assert found.bound <= expected.bound + 1e-9 and "(β = 2, lam = 3)" in found.claim
    found.save(tmp_path / "loss.json")
    assert pacssl.verify(tmp_path / "loss.json").bound == found.bound


def test_the_form_is_chosen_by_the_pilot():
    """A steady, wide term of one image gains from having n values, where a kernel has n/2."""
    a, b = views(300, 0.1)
    apart = pacssl.certify_embeddings(a, b, TwoTerms, beta=100, lam=0.1)
    assert list(apart.statistics["terms"]) == ["pull", "push"]
    assert apart.bound < pacssl.certify_embeddings(a, b, "vicreg", beta=100, lam=0.1).bound
    folded = pacssl.certify_embeddings(a, b, TwoTerms, beta=0.1, lam=10)
    assert folded.bound == pytest.approx(pacssl.certify_embeddings(a, b, beta=0.1, lam=10).bound)


@pytest.mark.parametrize("own", [TwoTerms, OneKernel])
def test_the_published_bounds_are_the_same(own, capsys):
    def bounds(loss):
        numbers = "--beta 1 --empirical 1 --kl 3 --n 1000 --batch-size 250 --json"
        assert main(["bound", "--loss", *loss, *numbers.split()]) == 0
        return json.loads(capsys.readouterr().out)

    found = bounds([f"{__name__}:{own.__name__}", "--parameter", "lam", "5"])
    assert found["mcdiarmid"] == pytest.approx(bounds(["vicreg", "--lambda", "5"])["mcdiarmid"])
    given = 1.0, {"sigma_prime": 0.1, "sigma_prime_signed": 0.05}, [7]
    stated = check_custom_loss(own(lam=2, **CONTEXT))
    expected = joint_embedding_transfer(pacssl.VICReg(beta=2, lam=2, **CONTEXT), *given)
    assert joint_embedding_transfer(stated, *given) == pytest.approx(expected)


def test_the_sensitivity_is_attained():
    x, y = torch.eye(4)[:2]
    loss, rest = TwoTerms(**CONTEXT), x.expand(9, 4)
    worst, best = (torch.vstack([rest, a, rest, b]) for a, b in ((x, -x), (y, y)))
    change = loss.value(pacssl.Pairs(worst)) - loss.value(pacssl.Pairs(best))
    assert 10 * float(change) == pytest.approx(check_custom_loss(loss).sensitivity)


def test_a_subclass_with_another_term_does_not_inherit_the_sensitivity():
    class Extended(pacssl.VICReg):
        def terms(self, pairs):  # the new term is 0 on the batch that checks a declaration
            return super().terms(pairs) | {"band": 50.0 * ((pairs.positive - 0.9).abs() < 0.01)}

        def ranges(self):
            return super().ranges() | {"band": (0, 50)}

    loss = Extended(beta=2, lam=3, dim=64, batch_size=250)
    assert check_custom_loss(loss).sensitivity == 2 * (4 * 2 + 3) + 50


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"sensitivity": property(lambda self: 13.9)}, "move the loss by 14/n"),
        ({"supje_weights": property(lambda self: (2, 3.1))}, "declares that the expected loss"),
        ({"supje_weights": property(lambda self: (2.1, 3))}, "declares that the expected loss"),
        ({"constant": lambda self: -1.0}, "can be 0.25 less"),
        ({"supje_weights": lambda self: (2, 3)}, "must be a property"),
    ],
)
def test_a_false_declaration_is_refused(members, message):
    loss = type("False", (OneKernel,), members | {"__module__": __name__})
    with pytest.raises(InputError, match=message):
        pacssl.certify_embeddings(*np.random.default_rng(0).normal(size=(2, 20, 4)), loss)


def test_the_ratio_sets_its_lambda():
    loss = {"name": f"{__name__}:TwoTerms"}
    assert recipe_at({"loss": loss | {"ratio": "sl"}}, 10, "").loss.parameters == {"lam": 20}
    swept = recipe_at({"loss": loss | {"beta": 1}}, 10, "", alpha=0.5)
    assert swept.loss.parameters == {"beta": 1, "lam": 5}
