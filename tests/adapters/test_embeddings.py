"""`certify_embeddings` against populations whose risk is known exactly."""

import itertools
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch

import pacssl
from pacssl import InputError
from pacssl.adapters.embeddings import Matrix, SplitEmbeddings
from pacssl.config.data_settings import DataSettings
from pacssl.losses.loss import Pairs

# A population of twelve views repeats them.
certify_embeddings = partial(pacssl.certify_embeddings, copies="keep")

LOSSES = ["vicreg", "bt", "scl", "simclr", "zero-one"]


class Population:
    """Six kinds of image with two views each. A rare kind has opposite views."""

    probabilities = np.array([0.3, 0.25, 0.2, 0.15, 0.09, 0.01])

    def __init__(self):
        rng = np.random.default_rng(0)
        views = rng.normal(size=(6, 1, 4)) + 0.3 * rng.normal(size=(6, 2, 4))
        views[5, 1] = -views[5, 0]
        self.views = views / np.linalg.norm(views, axis=2, keepdims=True)

    def draw(self, n, seed=0):
        rng = np.random.default_rng(seed)
        kinds = np.sort(rng.choice(6, n, p=self.probabilities))  # sorted, as by class
        return [self.views[kinds, rng.integers(2, size=n)] for _ in "ab"]

    def risk(self, loss):
        """From the definitions; SimCLR at τ = 0.5 on batches of 2."""
        points, weights = self.views.reshape(12, 4), np.repeat(self.probabilities, 2) / 2
        pairs = [
            (self.probabilities[kind] / 4, self.views[kind, i], self.views[kind, j])
            for kind, i, j in itertools.product(range(6), (0, 1), (0, 1))
        ]

        def mean(function):
            return sum(probability * function(a, b) for probability, a, b in pairs)

        distance = mean(lambda a, b: np.square(a - b).sum())
        spread = np.square(mean(lambda a, _: np.outer(a, a)) - np.eye(4) / 4).sum()
        return {
            "vicreg": distance + 10 * spread,
            "scl": distance + 10 * spread,
            "bt": np.square(mean(np.outer) - np.eye(4)).sum(),
            "simclr": mean(lambda a, b: weights @ np.log1p(np.exp(2 * (points @ a - a @ b)))),
            "zero-one": mean(lambda a, b: weights @ (points @ a >= a @ b - 1e-9)),
        }[loss]


POPULATION = Population()
A, B = POPULATION.draw(300)


@pytest.mark.parametrize("loss", LOSSES)
def test_covers_the_exact_risk(loss):
    samples = (POPULATION.draw(100, seed) for seed in range(40))
    bounds = [certify_embeddings(*s, loss, delta=0.1, batch_size=2).bound for s in samples]
    assert np.mean(np.array(bounds) < POPULATION.risk(loss)) <= 0.1


@pytest.mark.parametrize(
    ("loss", "slack"),
    [("vicreg", 0.2), ("bt", 0.04), ("scl", 0.2), ("simclr", 0.25), ("zero-one", 0.02)],
)
def test_is_tight_although_the_rows_are_sorted(loss, slack):
    certificate = certify_embeddings(*POPULATION.draw(10_000), loss, batch_size=2)
    assert 0 < certificate.bound - POPULATION.risk(loss) < slack
    assert certificate.n > 9_500
    for term in certificate.statistics["terms"].values():
        assert term["monte_carlo"] is None


def test_is_close_to_the_empirical_loss():
    rng = np.random.default_rng(0)
    views = rng.normal(size=(5000, 32)) + 0.3 * rng.normal(size=(2, 5000, 32))
    a, b = views / np.linalg.norm(views, axis=2, keepdims=True)
    empirical = (
        np.square(a - b).sum(1).mean() + 10 * np.square(a.T @ a / 5000 - np.eye(32) / 32).sum()
    )
    assert 0 < certify_embeddings(*views).bound - empirical < 0.05


def test_takes_any_array_at_any_scale(tmp_path):
    expected = certify_embeddings(A, B).bound
    np.save(tmp_path / "a.npy", A)
    same = [np.load(tmp_path / "a.npy", mmap_mode="r"), A.tolist(), A.astype(">f8"), A * 1e200]
    same += [
        np.asfortranarray(A * 1e-200),
        A.astype(np.longdouble),
        torch.tensor(A).requires_grad_(),
    ]
    for a in same:
        assert certify_embeddings(a, B).bound == pytest.approx(expected)
    for a in (torch.tensor(A).half(), torch.tensor(A).bfloat16()):
        assert certify_embeddings(a, B).bound == certify_embeddings(a.double().numpy(), B).bound
    assert certify_embeddings(A, B, seed=1).bound != expected


@pytest.mark.parametrize("n", [4, 11, 257])
@pytest.mark.parametrize("loss", LOSSES)
def test_small_samples_give_records_that_verify(loss, n, tmp_path):
    certificate = certify_embeddings(A[:n], B[:n], loss)
    certificate.save(tmp_path / "record.json")
    assert pacssl.verify(tmp_path / "record.json") == certificate
    assert certificate.kl == 0 and 2 <= certificate.n <= n - 2


@pytest.mark.parametrize("n", [7, 40, 289, 290, 547, 1001])
def test_batches_are_small_and_waste_few_rows(n):
    certificate = certify_embeddings(*POPULATION.draw(n))
    left = n - certificate.provenance["fitting_images"]
    assert certificate.statistics["measured_batch"] <= 256
    assert 0 <= left - certificate.n <= 2 + left / 128


def test_simclr_is_defined_by_its_own_batch_size():
    small, large = (certify_embeddings(A, B, "simclr", batch_size=m) for m in (8, 4096))
    assert "batches of 4096" in large.claim and small.n == large.n
    original = certify_embeddings(A, B, "simclr", batch_size=8, variant="original")
    assert small.bound < original.bound < large.bound
    assert certify_embeddings(A, B, "simclr", 1, 10, batch_size=8) == small


def test_a_collapsed_encoder_has_full_risk():
    assert certify_embeddings(np.ones((50, 3)), np.ones((50, 3)), "zero-one").bound == 1


def test_takes_its_first_arguments_by_position():
    named = certify_embeddings(a=A, b=B, loss="vicreg", beta=2, lam=3, tau=None, delta=0.1)
    assert certify_embeddings(A, B, "vicreg", 2, 3, None, 0.1) == named
    assert "0.9, " in named.claim and "β = 2, λ = 3" in named.claim


def test_groups_cover_a_risk_that_their_rows_alone_miss():
    """Views are uniform, and opposite in 30% of the groups. So VICReg's loss is 0.3 · 4."""
    misses = {"rows": 0, "groups": 0}
    for rng in map(np.random.default_rng, range(15)):
        sizes = rng.integers(1, 100, 40)
        groups = np.repeat([f"patient {number}" for number in range(40)], sizes)
        a = rng.normal(size=(len(groups), 4))
        b = a * rng.choice([-1, 1], 40, p=[0.3, 0.7]).repeat(sizes)[:, None]
        grouped = certify_embeddings(a, b, lam=1, groups=groups)
        misses["groups"] += grouped.bound < 1.2
        misses["rows"] += certify_embeddings(a, b, lam=1).bound < 1.2
    assert misses["groups"] == 0 and misses["rows"] > 2
    assert grouped.n == 32 and "a new group" in grouped.claim


def test_repeated_rows_are_copies_and_equal_views_are_refused():
    a, b = np.random.default_rng(0).normal(size=(2, 400, 4))
    few, many = [*range(397), 0, 0, 5], np.arange(400) // 4
    joined = pacssl.certify_embeddings(a[few], b)
    assert joined.n <= 397 - 32 and "a new distinct image" in joined.claim
    with pytest.raises(InputError, match="`copies: keep`"):
        pacssl.certify_embeddings(a[many], b)
    for settled in ({"copies": "group"}, {"groups": many}):
        assert pacssl.certify_embeddings(a[many], b, **settled).n == 80
    with pytest.raises(InputError, match="equal in 100% of the rows"):
        pacssl.certify_embeddings(a, 2 * a + 1e-7)
    assert "two equal views of 100%" in str(certify_embeddings(a, a))


def test_a_bad_clean_array_is_named_before_the_views():
    arrays = {"clean": with_row(np.nan), "labels": np.arange(300) % 2, "a": A[:, :3], "b": B}
    with pytest.raises(InputError, match="Row 299 of clean"):
        SplitEmbeddings(arrays, DataSettings(name="rows"))


def test_work_is_linear_and_the_arrays_are_never_copied(monkeypatch):
    a, b = np.random.default_rng(0).standard_normal((2, 20_000, 128), np.float32)
    reads, batches, read, start = [], [], Matrix._read, Pairs.__init__
    monkeypatch.setattr(Matrix, "_read", lambda *x: reads.append(len(r := read(*x))) or r)
    monkeypatch.setattr(Pairs, "__init__", lambda *x: batches.append(len(x[1]) // 2) or start(*x))
    certify_embeddings(A, B)  # whatever it imports is not counted
    tracemalloc.start()
    try:
        pacssl.certify_embeddings(a, b)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert max(reads) <= 1024 and sum(reads) < 9 * len(a)
    assert max(batches) <= 256 and sum(batches) < 1.1 * len(a)
    assert peak < a.nbytes


def with_row(value):
    return np.concatenate([A[:-1], np.full((1, 4), value)])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": with_row(np.nan)}, "Row 299 of a holds NaN"),
        ({"b": with_row(np.inf)}, "Row 299 of b holds NaN or infinity"),
        ({"b": with_row(0)}, "all zeros"),
        ({"a": A[:, :3]}, r"\(300, 3\) and b has shape \(300, 4\)"),
        ({"a": A[0]}, "images × dimensions"),
        ({"a": A * 1j}, "real numbers"),
        ({"a": [[1.0], [1.0, 2.0]]}, "not an array"),
        ({"a": A[:3], "b": B[:3]}, "at least 4 rows"),
        ({"a": A[:0], "b": B[:0]}, "at least 4 rows"),
        ({"loss": "byol"}, "zero-one"),
        ({"loss": "bt", "lam": 5}, "bt has lambda = 1"),
        ({"loss": "scl", "beta": 2}, "scl has beta = 1"),
        ({"loss": "simclr", "beta": 2}, "simclr has no beta"),
        ({"loss": "zero-one", "tau": 1}, "zero-one has no tau"),
        ({"tau": 0.5}, "vicreg has no tau"),
        ({"delta": 1}, "delta"),
        ({"delta": float("nan")}, "delta"),
        ({"batch_size": 1}, "batch_size"),
        ({"seed": -1}, "seed"),
        ({"groups": np.arange(299)}, "for each of the 300 images"),
        ({"groups": np.full(300, np.nan)}, "one integer or string"),
        ({"groups": np.arange(300) % 3}, "at least 4 groups, not 3"),
    ],
)
def test_refuses(given, message):
    with pytest.raises(InputError, match=message):
        certify_embeddings(**{"a": A, "b": B} | given)


def test_the_public_names_are_lazy():
    assert all(getattr(pacssl, name).__name__.endswith(name) for name in pacssl.__all__)
    assert not hasattr(pacssl, "certify")
    code = """import sys, pacssl, pacssl.cli.main, pacssl.cli.certify
assert not {"torch", "numpy"} & set(sys.modules)
import pacssl.adapters.command, pacssl.stages.frozen
pacssl.verify
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
