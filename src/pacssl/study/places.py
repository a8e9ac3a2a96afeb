"""The stages, and where in a study each keeps its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Stage:
    record: str
    """Its path in the study. A prior's folder is shared by all runs that start from it."""
    beside: tuple[str, ...] = ()
    """The other outputs, from the record's folder."""
    costly: bool = False
    """It runs the encoder, and each of its results is kept."""
    trains: bool = False


STAGES = {
    "data": Stage("data/{name}/dataset.json", ("images.npy", "labels.npy")),
    "prior": Stage("priors/{name}/prior.json", ("prior.safetensors",), costly=True, trains=True),
    "pilot": Stage("priors/{name}/pilot.json", ("pilot.safetensors",), costly=True),
    "holdout": Stage("priors/{name}/holdout.json", costly=True),
    "posterior": Stage("runs/{name}/posterior.json", ("posterior.safetensors",), True, True),
    "drawn": Stage("runs/{name}/drawn.json", ("drawn.safetensors",), costly=True),
    **{s: Stage(f"runs/{{name}}/{s}.json", costly=True) for s in ("measure", "probe", "sigma")},
    "certificate": Stage("runs/{name}/certificate.json", ("certificates", "predictions.csv")),
    "results": Stage("study.json", ("results.csv", "curves.csv")),
    **{s: Stage(f".stamps/{s}.json") for s in ("tables", "figures", "ratio_sweep", "report")},
}


def noted_manifest(manifest: Path) -> Path:
    """A copy of the data's record, by which a study stays current when `data/` is deleted."""
    return manifest.parents[2] / ".stamps" / manifest.parent.name / manifest.name
