"""What a Gaussian over the weights adds to a training step in a user's own loop."""

from statistics import median

from benchmarks.cases import Case
from benchmarks.compare import take_turns

PAIRS = 250, 32  # the papers' batch, and one so small that the weights' share of a step is large
SIDES = {
    "bare module": "own_loop_steps:bare",
    "GaussianModule": "own_loop_steps:gaussian_module",
    "probabilistic layers": "own_loop_steps:probabilistic_layers",
}


def own_loop(rounds: int) -> dict[int, dict[str, dict[str, float]]]:
    """Return each side's seconds for a step, and its ratio to the bare module's, by batch size."""
    return {pairs: _time_sides(pairs, rounds) for pairs in PAIRS}


def _time_sides(pairs: int, rounds: int) -> dict[str, dict[str, float]]:
    turns, _ = take_turns(SIDES.values(), Case("train.mnist", "float32", pairs), rounds, seconds=1)
    seconds = {name: [1 / t.steps_per_second for t in turns[side]] for name, side in SIDES.items()}
    bare = seconds["bare module"]
    return {
        name: {
            "seconds": median(own),
            "ratio": median(step / bare_step for step, bare_step in zip(own, bare, strict=True)),
        }
        for name, own in seconds.items()
    }
