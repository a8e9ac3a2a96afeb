"""Exact risks on a finite population, written from the papers' definitions without the library.

An image has one of two labels. A network makes it good or bad. Its two possible views lie near its
class's axis if it is good. If it is bad, the first looks like the other class, and the second is
opposite to that. A clean image is the first view; its features also hold noise of its own.
"""

import numpy as np
from scipy.special import logsumexp

IMAGES, DIM, BATCH = 3000, 3, 50
LABELS = (np.arange(IMAGES) % 20 >= 11).astype(int)
NOISE = np.random.default_rng(0).normal(0, 0.5, (IMAGES, 12))
_VIEWS = np.array(
    [
        [[1, 0, 0.1], [1, 0, -0.1]],  # label 0, good
        [[0, 1, 0.1], [0, -1, -0.1]],  # label 0, bad
        [[0, 1, 0.1], [0, 1, -0.1]],
        [[1, 0, 0.1], [-1, 0, -0.1]],
    ]
)
VIEWS = _VIEWS / np.linalg.norm(_VIEWS, axis=2, keepdims=True)
_SINGLE, _VIEW_LABELS = VIEWS.reshape(8, DIM), np.arange(8) // 4
_A, _B = VIEWS[:, [0, 0, 1, 1]].reshape(16, DIM), VIEWS[:, [0, 1, 0, 1]].reshape(16, DIM)
_POSITIVE = (_A * _B).sum(1)


def exact_risks(settings, probes, probability, bad):
    """`probability` and `bad` hold each image's probability of being drawn, and of being bad."""
    states = np.concatenate([probability * (1 - bad), probability * bad])
    kinds, labels = np.concatenate([2 * LABELS, 2 * LABELS + 1]), np.tile(LABELS, 2)
    of_kind = np.bincount(kinds, states, 4)
    view, pair = of_kind.repeat(2) / 2, of_kind.repeat(4) / 4
    second, cross = (_SINGLE.T * view) @ _SINGLE, (_SINGLE.T * view) @ np.eye(2)[_VIEW_LABELS]
    best = np.linalg.solve(second, cross)
    loss, constant = _pretext(settings, pair, second)
    exact = {
        "loss": loss,
        "mcdiarmid": loss,
        "zero_one": pair @ (_POSITIVE[:, None] - 1e-12 <= _A @ _SINGLE.T) @ view,
    }
    embeddings = VIEWS[kinds, 0]
    for name, probe in probes.items():
        if name.startswith("top1"):
            own = [] if name.endswith("projection") else [np.tile(NOISE, (2, 1))]
            logits = np.hstack([embeddings, *own]) @ probe[:-1] + probe[-1]
            exact[name] = states @ (logits.argmax(1) != labels)

    def supervised(logits, labels, weight):
        right = logits[np.arange(len(labels)), labels]
        found = {
            "squared_loss": weight @ ((logits - np.eye(2)[labels]) ** 2).sum(1),
            "cross_entropy": weight @ (logsumexp(logits, 1) - right),
        }
        if constant is not None:  # paper A, Eq. 4, for the map times βC/λ
            beta, lam = settings.parameters["beta"], settings.parameters["lambda"]
            factor = 2 * beta / lam
            length = ((factor * logits) ** 2).sum(1)
            found["supje"] = constant + weight @ (lam / 2 * length - 2 * beta * factor * right)
        return found

    sources = {"": (_SINGLE, _VIEW_LABELS, view), "_clean": (embeddings, labels, states)}
    for suffix, (rows, *rest) in sources.items() if "probe_squared_loss" in probes else ():
        for name, fitted in {
            "supje": "squared_loss",
            "squared_loss": "",
            "cross_entropy": "",
        }.items():
            found = supervised(rows @ probes[f"probe_{fitted or name}{suffix}"], *rest)
            exact |= {f"probe_{name}{suffix}": found[name]} if name in found else {}
    least = supervised(_SINGLE @ best, _VIEW_LABELS, view)
    return exact | {name: value for name, value in least.items() if name != "cross_entropy"}


def _pretext(settings, pair, second):
    """The loss, and SupJE's constant if it has one."""
    own = settings.parameters
    if settings.name == "simclr":
        return _simclr(own, pair), None
    if not settings.built_in:
        return 1 - pair @ _POSITIVE + 2 * (second**2).sum(), None
    beta, lam = own["beta"], own["lambda"]
    if settings.name == "bt":
        return (((_A.T * pair) @ _B - beta * np.eye(DIM)) ** 2).sum(), beta**2 * DIM
    invariance = pair @ ((_A - _B) ** 2).sum(1)
    loss = beta * invariance + lam * ((second - np.eye(DIM) / DIM) ** 2).sum()
    return loss, 2 * beta - lam / DIM


def _negatives(own):
    """What one other pair adds to each pair's denominator."""
    first, second = np.exp(_A @ _A.T / own["tau"]), np.exp(_A @ _B.T / own["tau"])
    return first + second * (own["variant"] == "original")


def _simclr(own, pair):
    """By log x = ∫ (e^−t − e^−tx) dt/t, in which independent negatives give a product."""
    positive, t = _POSITIVE / own["tau"], np.exp(np.arange(-40, 10, 0.25))[:, None]
    others = (np.exp(-t[..., None] * _negatives(own)) @ pair) ** (BATCH - 1)
    return pair @ (0.25 * (np.exp(-t) - np.exp(-t * np.exp(positive)) * others).sum(0) - positive)


def simclr_tangent(settings, pivot, probability, bad):
    """SimCLR's loss with log D replaced by its tangent at the pivot: what the kernel estimates."""
    own, kinds = settings.parameters, np.concatenate([2 * LABELS, 2 * LABELS + 1])
    pair = (
        np.bincount(kinds, np.concatenate([probability * (1 - bad), probability * bad]), 4).repeat(
            4
        )
        / 4
    )
    positive = _POSITIVE / own["tau"]
    denominator = pair @ (np.exp(positive) + (BATCH - 1) * _negatives(own) @ pair)
    return np.log(pivot) + denominator / pivot - 1 - pair @ positive
