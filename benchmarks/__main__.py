"""Time pacssl against a plain baseline, in turns, and print the median ratios."""

import argparse
import json
import sys
from typing import Any

from benchmarks.accuracy import time_to_accuracy
from benchmarks.cases import CASES, Case
from benchmarks.compare import compare
from benchmarks.draws import PAPERS_PASSES, UNITS_PER_DRAW, draws
from benchmarks.own_loop import own_loop
from benchmarks.scaling import scaling

CHOICES = (*CASES, "scaling", "draws", "accuracy", "own_loop")


def main(arguments: list[str] | None = None) -> None:
    """Run the chosen cases, and print each result as it arrives."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object, keyed by case")
    parser.add_argument("--cases", nargs="+", choices=CHOICES, default=CHOICES)
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="the precision of pacssl; the baseline always runs in float32",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    results: dict[str, Any] = {}
    for name in options.cases:
        if name == "scaling":
            results[name] = scaling(options.precision)
        elif name == "draws":
            results[name] = draws(options.precision)
        elif name == "accuracy":
            results[name] = time_to_accuracy(options.precision)
        elif name == "own_loop":
            results[name] = own_loop(options.rounds)
        else:
            results[name] = compare(Case(name, options.precision), options.rounds)
        print(describe(name, results[name]), file=sys.stderr if options.json else None, flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


def describe(name: str, result: dict[str, Any]) -> str:
    """Return one case's result as text."""
    if name == "scaling":
        return (
            f"scaling: {result['images'][1]:,} images take {result['ratio']:.1f}× as long as "
            f"{result['images'][0]:,}; memory grows by {result['memory_growth_mb']:.0f} MB, "
            f"the file by {result['file_growth_mb']:.0f} MB"
        )
    if name == "draws":
        times = " and ".join(f"{s:.1f} s in batches of {r}" for r, s in result["seconds"].items())
        return (
            f"draws: a pass over {result['images']:,} images takes {times}; with "
            f"units_per_draw: {UNITS_PER_DRAW}, it is {result['share']:.3f} of {PAPERS_PASSES} "
            "passes without"
        )
    if name == "accuracy":
        return f"accuracy: training until top-1 is {result['target']}" + "".join(
            f"\n  {recipe:<11}{outcome['seconds']:>6.1f} s,{outcome['epochs']:>3} epochs: "
            f"{outcome['top1']:.3f}{'' if outcome['reached'] else ', not reached'}"
            for recipe, outcome in result["recipes"].items()
        )
    if name == "own_loop":
        return "own_loop: a step with Adam, and its ratio to the bare module's" + "".join(
            f"\n  {pairs:>3} pairs, {side:<22}{step['seconds']:>7.3f} s{step['ratio']:>6.2f}×"
            for pairs, sides in result.items()
            for side, step in sides.items()
        )
    lines = [
        f"{name}: {result['ratio']:.1f}× the baseline "
        f"({min(result['ratios']):.1f} to {max(result['ratios']):.1f}; "
        f"{result['device']}, {result['precision']}, threads: {result['threads']})"
    ]
    for side, label in ("baseline", "baseline"), ("with_kornia", "kornia"), ("product", "pacssl"):
        if side in result:
            rate, peak = result[side]["pairs_per_second"], result[side]["peak_mb"]
            lines.append(f"  {label:<9}{rate:>9,.0f} pairs/s{peak:>8,.0f} MB at peak")
    if "matrix_share" in result:
        share, rate = result["matrix_share"], result["matrix_gflops"]
        lines.append(f"  {share:.0%} of this machine's matrix-product rate, {rate:,.0f} GFLOP/s")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
