"""The papers' claims, each written as a condition on the numbers of a run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pacssl.bounds.published import PaperSample, pretext_bounds
from pacssl.config.recipe import Recipe, loss_of
from pacssl.report.papers import printed_values
from pacssl.report.results import Cell
from pacssl.report.study_file import RunEntry

Values = dict[str, float]
Runs = Sequence[RunEntry]
Cases = Callable[[Runs], Iterator[Values]]
"""Picks the runs that a claim is about, and yields the numbers of each."""

_BATCH_BOUNDS = ("classic", "catoni", "kl", "f_divergence")
_ON_PAR = 0.04  # the widest gap in top-1 accuracy that paper A's Table 6 calls "on par"
_SUPJE, _CROSS_ENTROPY = "probe.projection.supje", "probe.projection.cross_entropy"
_TOP1 = f"{_SUPJE}.adam_unit.top1"
_CLOSE = 0.17  # the widest gap in paper A's Table 2, at β = λ = 1


@dataclass(frozen=True)
class Claim:
    """A claim of a paper, the runs that it is about, and the condition that each must meet."""

    text: str
    cases: Cases
    holds: Callable[[Values], bool]

    def outcomes(self, runs: Runs) -> list[bool]:
        """Return whether the claim holds, for each of the runs that it is about."""
        return [self.holds(case) for case in self.cases(runs)]


def verdict(outcomes: Sequence[bool]) -> str:
    """Return whether a claim holds in all, some or none of its cases, as the docs word it."""
    if not outcomes:
        raise ValueError("No run bears on this claim.")
    return "Confirmed" if all(outcomes) else "**Mixed**" if any(outcomes) else "**Contradicted**"


def with_printed_kl(run: RunEntry) -> RunEntry:
    """Return a run whose published bounds on the pretext task have the paper's KL for its cell."""
    rows = printed_values(Cell((run,)))
    printed = [float(row["printed"]) for row in rows if row["quantity"] == "kl_per_n"]
    if not printed:  # paper A gives none without cropping
        return run
    loss, n = loss_of(Recipe(**run.recipe)), int(run.values["n"])
    bounds = pretext_bounds(loss, run.values, PaperSample(printed[0] * n, n, loss.batch_size))
    return run.model_copy(update={"values": run.values | bounds})


def _where(chosen: Callable[[RunEntry], bool]) -> Cases:
    return lambda runs: (run.values for run in runs if chosen(run))


def _against_main(chosen: Callable[[RunEntry], bool]) -> Cases:
    """Give each chosen run's numbers together with those of VICReg (1, 10), as `main.NAME`."""

    def cases(runs: Runs) -> Iterator[Values]:
        (main,) = (run for run in runs if run.crop and run.lam == 10)
        return (
            run.values | {f"main.{key}": value for key, value in main.values.items()}
            for run in runs
            if chosen(run)
        )

    return cases


def _beats_batch_bounds(run: Values, *names: str, prefix: str = "published") -> bool:
    """Return whether the best of these bounds beats all those that take a batch as one sample."""
    earlier = (run[key] for name in _BATCH_BOUNDS if (key := f"{prefix}.{name}") in run)
    return min(run[f"{prefix}.{name}"] for name in names) < min(earlier)


def _on_par(run: Values, fit: str) -> bool:
    return abs(run[f"{_SUPJE}.{fit}.top1"] - run[f"{_CROSS_ENTROPY}.{fit}.top1"]) <= _ON_PAR


_CROPPED = _where(lambda run: run.crop and not run.tau)
_PAPER_A = _where(lambda run: not run.tau)
_UNCROPPED = _against_main(lambda run: not run.crop and run.lam == 10)
_OFF_RATIO = _against_main(lambda run: run.beta == run.lam == 1)
_SIMCLR = _where(lambda run: bool(run.tau))
_LOW_TAU = _where(lambda run: 0 < (run.tau or 0) <= 0.5)
_HIGH_TAU = _where(lambda run: (run.tau or 0) > 0.5)
_RISK = "published.zero_one"

CLAIMS = {
    "a": (
        Claim(
            "Corollary 5 beats the classic and Catoni's bound",
            _CROPPED,
            lambda run: _beats_batch_bounds(run, "mcdiarmid"),
        ),
        Claim(
            "Corollary 5 is not vacuous: it lies below the untrained encoder's loss",
            _CROPPED,
            lambda run: run["published.mcdiarmid"] < run["untrained_test_loss"],
        ),
        Claim(
            f"At β = λ = 1, Corollary 5 lies within {_CLOSE} of the test loss",
            _OFF_RATIO,
            lambda run: run["published.mcdiarmid"] - run["test_loss"] <= _CLOSE,
        ),
        Claim(
            "Theorem 7 lies above the SupJE probe's loss, with unit logits",
            _CROPPED,
            lambda run: run[f"{_SUPJE}.adam_unit.loss"] < run["published.transfer_from_test"],
        ),
        Claim(
            "Theorem 7 lies above that loss with plain logits too, with and without cropping",
            _PAPER_A,
            lambda run: run[f"{_SUPJE}.adam.loss"] < run["published.transfer_from_test"],
        ),
        Claim(
            "Cropping tightens Theorem 7",
            _UNCROPPED,
            lambda run: (
                run["main.published.transfer_from_test"] < run["published.transfer_from_test"]
            ),
        ),
        Claim(
            "Cropping raises the accuracy, and lowers σ′ by more than σ",
            _UNCROPPED,
            lambda run: (
                run[f"main.{_TOP1}"] > run[_TOP1]
                and run["sigma_prime"] - run["main.sigma_prime"]
                > abs(run["sigma"] - run["main.sigma"])
            ),
        ),
        Claim(
            "The SL-ratio is more accurate than β = λ = 1",
            _OFF_RATIO,
            lambda run: run[f"main.{_TOP1}"] > run[_TOP1],
        ),
        Claim(
            f"SupJE's top-1 is within {_ON_PAR} of cross-entropy's, with unit logits",
            _CROPPED,
            lambda run: _on_par(run, "adam_unit"),
        ),
        Claim("The same holds with plain logits", _CROPPED, lambda run: _on_par(run, "adam")),
    ),
    "b": (
        Claim(
            "The better of Theorems 3 and 4 beats every earlier bound on the loss",
            _SIMCLR,
            lambda run: _beats_batch_bounds(run, "mcdiarmid", "extended_kl"),
        ),
        Claim(
            "Theorem 3 beats Theorem 4 at τ > 0.5",
            _HIGH_TAU,
            lambda run: run["published.mcdiarmid"] < run["published.extended_kl"],
        ),
        Claim(
            "Theorem 4 beats Theorem 3 at τ ≤ 0.5",
            _LOW_TAU,
            lambda run: run["published.extended_kl"] < run["published.mcdiarmid"],
        ),
        Claim(
            "Catoni's bound beats the kl bound, which beats the classic one",
            _SIMCLR,
            lambda run: run["published.catoni"] < run["published.kl"] < run["published.classic"],
        ),
        Claim(
            "The f-divergence bound on the 0-1 risk is vacuous",
            _SIMCLR,
            lambda run: run[f"{_RISK}.f_divergence"] >= 1,
        ),
        Claim(
            "Theorem 6 beats every earlier bound on the 0-1 risk",
            _SIMCLR,
            lambda run: _beats_batch_bounds(run, "mcdiarmid", prefix=_RISK),
        ),
        Claim(
            "Theorem 7 beats every earlier bound on the 0-1 risk",
            _SIMCLR,
            lambda run: _beats_batch_bounds(run, "extended_kl", prefix=_RISK),
        ),
        Claim(
            "Theorem 7 beats Theorem 6",
            _SIMCLR,
            lambda run: run[f"{_RISK}.extended_kl"] < run[f"{_RISK}.mcdiarmid"],
        ),
        Claim(
            "Theorem 5 lies above the probe's cross-entropy",
            _SIMCLR,
            lambda run: run[f"{_CROSS_ENTROPY}.adam.loss"] < run["published.transfer_from_test"],
        ),
        Claim(
            "Theorem 5 beats Bao et al. at τ ≤ 0.5",
            _LOW_TAU,
            lambda run: run["published.transfer_from_test"] < run["published.bao_from_test"],
        ),
        Claim(
            "The probe's loss is lower without the head",
            _SIMCLR,
            lambda run: (
                run["probe.backbone.cross_entropy.adam_unit.loss"]
                < run[f"{_CROSS_ENTROPY}.adam_unit.loss"]
            ),
        ),
    ),
}
