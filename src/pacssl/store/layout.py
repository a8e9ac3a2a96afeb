"""The stages, and where in a study each keeps its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Stage:
    record: str
    """Its path in the study. A prior's folder is shared by all runs that start from it."""
    files: tuple[str, ...] = ()
    """What else it writes, apart from weights."""
    costly: bool = False
    """It runs the encoder, and each of its results is kept."""
    trains: bool = False

    @property
    def presents(self) -> bool:
        """It writes for people, where they may keep files too. Its record lists what it wrote."""
        return self.record.startswith(".stamps/")


STAGES = {
    "data": Stage("data/{name}/dataset.json", ("data/{name}/images.npy", "data/{name}/labels.npy")),
    "prior": Stage("priors/{name}/prior.json", costly=True, trains=True),
    "pilot": Stage("priors/{name}/pilot.json", costly=True),
    "holdout": Stage("priors/{name}/holdout.json", costly=True),
    "posterior": Stage("runs/{name}/posterior.json", costly=True, trains=True),
    "probe": Stage("runs/{name}/probe.json", costly=True),
    "drawn": Stage("runs/{name}/drawn.json", costly=True),
    "measure": Stage("runs/{name}/measure.json", costly=True),
    "sigma": Stage("runs/{name}/sigma.json", costly=True),
    "certificate": Stage(
        "runs/{name}/certificate.json", ("runs/{name}/certificates", "runs/{name}/predictions.csv")
    ),
    "results": Stage(".stamps/results.json", ("results.csv", "curves.csv", "study.json")),
    "table": Stage(
        ".stamps/table-{name}.json", ("tables/{name}.csv", "tables/{name}.md", "tables/{name}.tex")
    ),
    "figure": Stage(".stamps/figure-{name}.json", ("figures/{name}.png", "figures/{name}.pdf")),
    "ratio_sweep": Stage(".stamps/ratio_sweep.json", ("figures/a1.png", "figures/a1.pdf")),
    "report": Stage(".stamps/report.json", ("report.html",)),
}

FUNCTIONS = {
    "data": ("preparation", "prepare_data"),
    "prior": ("training", "train_prior"),
    "posterior": ("training", "train_posterior"),
    "twin": ("copying", "copy_training"),
    "pilot": ("evaluation", "run_pilot"),
    "holdout": ("evaluation", "measure_prior_mean"),
    "drawn": ("evaluation", "measure_drawn_network"),
    "measure": ("evaluation", "measure_posterior"),
    "probe": ("downstream", "evaluate_probes"),
    "sigma": ("downstream", "estimate_sigma"),
    "encode": ("frozen_stages", "encode_images"),
    "classifier": ("frozen_stages", "fit_probe"),
    "score": ("frozen_stages", "score_images"),
    "certificate": ("certification", "certify_run"),
    "results": ("reporting", "gather_results"),
    "table": ("reporting", "make_table"),
    "figure": ("reporting", "make_figure"),
    "report": ("reporting", "make_report"),
}
"""The module in `pacssl.stages`, and the function in it, that each script calls."""


def stage_of(record: Path) -> str:
    """Of a current record, or a kept one."""
    return "data" if record.stem == "dataset" else record.stem.partition("-")[0]


def study_of(record: Path) -> Path:
    return record.parents[STAGES[stage_of(record)].record.count("/")]


def files_of(record: Path) -> list[Path]:
    """Return the other files of the job that writes `record`."""
    stage = STAGES[stage_of(record)]
    name = record.stem.partition("-")[2] if stage.presents else record.parent.name
    return [study_of(record) / file.format(name=name) for file in stage.files]


def record_of(study: Path, file: Path) -> Path:
    """Return the record of the job that writes a table or a figure."""
    stages = (stage for stage in reversed(STAGES.values()) if stage.presents)  # a1 has its own
    records = (study / stage.record.format(name=file.stem) for stage in stages)
    return next(record for record in records if file in files_of(record))


def weights_of(record: Path) -> Path:
    return record.with_suffix(".safetensors")


def checkpoint_of(record: Path) -> Path:
    return record.with_suffix(".checkpoint")


def noted_manifest(manifest: Path) -> Path:
    """A copy of the data's record, by which a study stays current when `data/` is deleted."""
    return manifest.parents[2] / ".stamps" / manifest.parent.name / manifest.name
