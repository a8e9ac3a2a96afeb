"""The top-level keys of a config: a study's data sets, experiments and general settings."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from pacssl.certificates.request import CertificateSettings
from pacssl.config.grid import check_run_count, count_points, points
from pacssl.config.loading import check_config_size
from pacssl.config.recipe import Recipe
from pacssl.config.stage_settings import MeasureSettings, ProbeSettings, SigmaSettings
from pacssl.utils.plugins import normalise_function_path, split_import_path
from pacssl.utils.schema import Settings, int_range, validate_as
from pacssl.utils.storage import Record

_RECIPE_KEYS = (*Recipe.model_fields, "training")
DATA_AXES = {"prior_fraction": "prior", "imbalance": "imbalance", "label_limit": "labels"}
"""The keys of a data set that may be grid axes, each with the word that titles use for it."""


class SweepSettings(Settings):
    """The `sweep` block: probe accuracy against the ratio of a loss's weights (paper A, Fig. 1)."""

    alphas: list[PositiveFloat] = Field(default=[0.1, 0.2, 0.4, 1, 2.5, 5, 10], min_length=1)
    """Values of α = λ/(β·C), for C classes; 1 is the SL-ratio."""
    experiments: list[Record] = Field(default_factory=list)
    """The lines of the figure. Each is trained and probed at every α."""

    @model_validator(mode="after")
    def _check_experiments(self) -> Self:
        if self.model_fields_set == {"alphas"}:
            raise ValueError("add `experiments`, to say which losses to sweep")
        return self


class StudyCertificateSettings(CertificateSettings):
    """A study's `certificate` block, which may also name bounds that are no certificates."""

    bounds: list[str] = Field(default_factory=list)
    """A user's formulas, each as `file:name`. They give the quantities `own.NAME`."""

    @field_validator("bounds", mode="before")
    @classmethod
    def _make_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or []

    @field_validator("bounds")
    @classmethod
    def _check_names(cls, given: list[str]) -> list[str]:
        by_name: dict[str, str] = {}
        for path in map(normalise_function_path, given):
            if (name := split_import_path(path)[1]) in by_name:
                raise ValueError(f"{by_name[name]} and {path} would both be own.{name}; rename one")
            by_name[name] = path
        return list(by_name.values())

    def without_bounds(self) -> Record:
        """Return the keys that certificates depend on."""
        return self.model_dump(exclude={"bounds"})


class StudySettings(Settings):
    """Everything in a config except the recipe keys, which are defaults for its experiments."""

    study: str = Field(default="study", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")
    """The study's name. Its results go to `results/<study>`."""
    budget: str | None = None
    """A sentence that is shown with every table, to say how the training budget was reduced."""
    datasets: list[Record] = Field(min_length=1)
    """The data sets. Each may have `defaults`, which are recipe keys for the runs on it."""
    experiments: list[Record] = Field(default=[{}])
    """Recipe keys that replace the defaults. A list in place of a value is a grid axis."""
    search: Literal["full", "halving"] = "full"
    """Certify every candidate of a cell, or just the one that wins in short trainings."""
    search_loss: bool = False
    """Treat the loss's weights as a search: its runs share δ, and the best top-1 bound is shown."""
    sweep: SweepSettings = SweepSettings()
    measure: MeasureSettings = MeasureSettings()
    probe: ProbeSettings = ProbeSettings()
    sigma: SigmaSettings = SigmaSettings()
    certificate: StudyCertificateSettings = StudyCertificateSettings()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU when there is one."""
    threads: Annotated[int, int_range(1, 4096)] = 4
    """The CPU threads that one job may use. With many runs, 1 uses a machine best."""
    downloads: str = "downloads"
    """The folder for downloaded data sets."""
    keep_weights: bool | Literal["all"] = False
    """Keep trained weights although pacssl has changed, or with `all`, any code."""
    partial: bool = False
    """Train nothing, and make the tables from the runs that have finished."""
    figure_style: str | Record | list[str | Record] = Field(default_factory=list)
    """Matplotlib style sheets (names or files) and rc keys for the figures. Later ones win."""
    table_width: Annotated[int, int_range(150, 2000)] = 345
    """The width in points that the LaTeX tables must fit."""
    only: list[str] = Field(default_factory=list)
    """The tables or figures to make, if not all. Only the jobs that they need are run."""

    @field_validator("only", mode="before")
    @classmethod
    def _split_names(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @property
    def folder(self) -> Path:
        """The study's folder, relative to the working directory."""
        return Path("results") / self.study

    @classmethod
    def split(cls, config: dict[str, Any]) -> tuple[Self, Record]:
        """Split a config into the study's validated settings and the recipe defaults.

        A key without a value counts as left out.
        """
        check_config_size(config)
        given = {key: value for key, value in config.items() if value is not None}
        defaults = {key: given.pop(key) for key in _RECIPE_KEYS if key in given}
        if isinstance(given.get("datasets"), list):
            entries = given["datasets"]
            given["datasets"] = [{"name": d} if isinstance(d, str) else d for d in entries]
        settings = validate_as(cls, given, also=_RECIPE_KEYS)
        check_run_count(count_points(defaults) * settings._count_points())
        return settings, defaults

    def _count_points(self) -> int:
        """Count the runs of all experiments and the sweep, before equal runs are joined."""
        per_dataset = {}
        for data in self.datasets:
            variants = count_points({key: data.get(key) for key in DATA_AXES}, "datasets")
            per_dataset[str(data.get("name"))] = variants * count_points(data.get("defaults") or {})
        all_datasets = sum(per_dataset.values())

        def count(experiment: Record) -> int:
            keys = dict(experiment)
            if "dataset" not in keys:
                return count_points(keys) * all_datasets
            chosen = keys.pop("dataset")
            check_run_count(count_points(chosen, "dataset"))
            return count_points(keys) * sum(per_dataset.get(str(n), 1) for n in points(chosen))

        per_alpha = sum(map(count, self.sweep.experiments))
        return sum(map(count, self.experiments)) + per_alpha * len(self.sweep.alphas)
