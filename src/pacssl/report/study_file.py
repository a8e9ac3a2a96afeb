"""What study.json says about a study, its data sets and its runs. Defaults are for version 1."""

from functools import cached_property
from typing import Any, Literal

from pydantic import ConfigDict, Field

from pacssl.certificates.population import Population
from pacssl.data.store import Joined
from pacssl.evaluation.quantities import FAMILIES
from pacssl.report.axes import flattened
from pacssl.utils.schema import Settings

_VERSION_1_TITLES = {"vicreg": "VICReg", "scl": "SCL", "bt": "BT", "simclr": "SimCLR"}
# All that an entry without `recipe` says about it.
_OWN_FIELDS = {
    "loss.name": "loss", "loss.beta": "beta", "loss.lambda": "lam", "loss.tau": "tau",
    "loss.variant": "variant", "augment.crop": "crop", "seed": "seed", "batch_size": "batch_size",
    "encoder.name": "encoder", "encoder.head": "head", "encoder.dim": "dim",
    "prior.kind": "prior_kind", "prior.epochs": "prior_epochs",
    "posterior.epochs": "posterior_epochs",
}  # fmt: skip


class _Entry(Settings):
    model_config = ConfigDict(extra="allow")  # such as `seconds`, which no output shows


class DatasetEntry(_Entry):
    """What is None is unknown until the data set has been prepared."""

    name: str | None = None
    """In the config, which may cut it in several ways."""
    title: str | None = None
    classes: list[str] | None = None
    shape: list[int] | None = None
    sizes: dict[str, int] | None = None
    units: dict[str, int] | None = None
    population: Population = Population()
    notes: list[str] = Field(default=[])
    reading: list[str] = Field(default=[], exclude=True)
    """For a table of predictions, what each column was taken for."""
    warnings: list[str] = Field(default=[])
    """Threats to the premise that units are independent draws."""
    joined: list[Joined] = Field(default=[])
    prior_fraction: float | None = None
    imbalance: float = 1
    own: bool = False
    """The user's images, and not a data set that pacssl knows by name."""


class RunEntry(_Entry):
    name: str
    cell: str = ""
    """Shared by the runs that differ in their seed alone."""
    dataset: str
    loss: str = ""
    loss_title: str | None = None
    parameters: dict[str, Any] = Field(default={})
    beta: float | None = None
    lam: float | None = Field(default=None, alias="lambda")
    tau: float | None = None
    variant: str | None = None
    crop: bool = True
    seed: int = 0
    encoder: str = ""
    pretrained: bool = False
    frozen: bool = False
    recipe: dict[str, Any] = Field(default={})
    passes: int | None = None
    precision: str | None = None
    """What its networks compute in. Unknown until it is complete."""
    alpha: float | None = None
    """The run's place in the ratio sweep."""
    by_error: bool = False
    """Whether its cell searches the loss's weights, so that only errors compare."""
    in_tables: bool = True
    selected: bool = True
    status: Literal["complete", "missing", "stale"] = "missing"
    collapsed: bool = False
    warnings: list[str] = Field(default=[], exclude=True)
    shortfalls: list[str] = Field(default=[])
    """What was asked of its classifier and could not be certified."""
    scores: tuple[str, str] | None = None
    """The file of its classifier's scores, from the study's folder, and that file's SHA-256."""
    values: dict[str, float] = Field(default={}, exclude=True)
    """Its rows of results.csv. Empty unless it is complete, so nothing stale can be shown."""
    curves: dict[str, list[dict[str, float]]] = Field(default={}, exclude=True)
    """Its rows of curves.csv, by stage."""

    @cached_property
    def config(self) -> dict[str, str]:
        """Its settings as text, by config key."""
        own = {key: getattr(self, name, None) for key, name in _OWN_FIELDS.items()}
        return flattened(self.recipe or own) | flattened(self.parameters, "loss.")

    def uses(self, key: str) -> bool:
        """A stage that does not train has no use for its optimiser's settings."""
        stage, _, name = key.partition(".")
        if stage not in ("prior", "posterior"):
            return True
        if self.frozen or name in ("kind", "sigma"):
            return not self.frozen
        if self.config.get(f"{stage}.kind") == "random":
            return False
        return name == "epochs" or self.config.get(f"{stage}.epochs") != "0"

    @property
    def title(self) -> str:
        return self.loss_title or _VERSION_1_TITLES.get(self.loss, self.loss)

    @property
    def origin(self) -> str:
        how = "frozen" if self.frozen else "adapted" if self.pretrained else "from scratch"
        return f"{self.encoder}, {how}"

    @property
    def complete(self) -> bool:
        return self.status == "complete"

    @property
    def certifies(self) -> bool:
        """Whether the run has certificates, or would have them had it finished."""
        if self.complete:
            return any(key.partition(".")[0] in FAMILIES for key in self.values)
        return self.in_tables or self.alpha is None


class StudyFile(_Entry):
    name: str
    budget: str | None
    delta: float
    joint: bool
    settings: dict[str, Any]
    warnings: list[str] = Field(default=[])
    datasets: dict[str, DatasetEntry]
    runs: list[RunEntry]
    files: dict[str, str] = Field(default={})
    """The SHA-256 of results.csv and curves.csv."""
    format_version: int

    def wants(self, output: str) -> bool:
        return output in (self.settings.get("only") or [output])
