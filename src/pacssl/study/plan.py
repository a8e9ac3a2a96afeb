"""Every job of a study. Each stage is given only the settings that it uses."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from pacssl.certificates.assessment import epsilons
from pacssl.config.study_settings import StudySettings
from pacssl.evaluation.pilot_sizes import REPEATS
from pacssl.losses.registry import loss_of
from pacssl.store.behaviour import behaviours
from pacssl.store.code import own_parts, stage_code
from pacssl.store.layout import STAGES
from pacssl.store.records import read_stored, source_paths
from pacssl.study.datasets import Data
from pacssl.study.outputs import Presentation
from pacssl.study.runs import Run, list_runs
from pacssl.study.task import Task, upstream
from pacssl.study.twins import pair_twins
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest, file_digest


class Plan:
    def __init__(self, config: Record, root: Path = Path()) -> None:
        """`root` holds the folder `results`."""
        self.config = config
        self.settings, defaults = StudySettings.split(config)
        self.folder = root / self.settings.folder
        self.runs = list_runs(self.settings, defaults, self.folder)
        self.datasets = {run.data.name: run.data for run in self.runs}
        for data in self.datasets.values():
            self._refuse_other_source(data)
        self.tasks: dict[tuple[str, str], Task] = {}
        """By stage and name."""
        self._seen: dict[str, str] = {}
        ends = {run.name: self._add_run(run) for run in self.runs}
        self._add_rivals()
        pair_twins(self.tasks.values())
        self.outputs = Presentation(
            self.folder, self.settings, defaults, self.datasets, self.runs, ends
        )
        made = [self.outputs.named[name] for name in self.outputs.possible]
        for task in (self.outputs.results, *made, self.outputs.report):
            self.tasks[task.stage, task.name] = task
        # As they are now: Snakemake asks for a job's options only when it starts.
        self._decoded = {t for t in self.tasks.values() if t.stage == "data" and t.has_files()}
        self._outdated = {str(file): file.stat().st_mtime_ns for file in self.outputs.outdated()}

    @property
    def targets(self) -> list[Task]:
        return [self.outputs.results, *self.outputs.wanted, self.outputs.report]

    def wanted(self) -> list[Task]:
        """The tasks that the default target needs, each after its inputs."""
        needed = upstream(self.targets)
        return self.in_order(task for task in self.tasks.values() if task in needed)

    @staticmethod
    def in_order(tasks: Iterable[Task]) -> list[Task]:
        order = list(STAGES)
        return sorted(tasks, key=lambda task: (order.index(task.stage), bool(task.original)))

    def changes(self) -> list[str]:
        """In words, what has changed since the stored results were made."""
        wanted = self.wanted()
        counts = Counter((t.stage, "; ".join(t.changes[:4])) for t in wanted if t.changes)
        lines = [
            f"  {stage}: {why}" if n == 1 else f"  {stage} ({n} jobs): {why}"
            for (stage, why), n in counts.items()
        ]
        if any(task.trains and task.stored and not task.up_to_date for task in wanted):
            lines.append(
                "A stage whose settings, code and decoded images turn out as before reuses its "
                "result. Old weights are kept; keep_weights=true accepts them after a code change."
            )
        lines = ["Since the stored results were made:", *lines] if lines else []
        return lines + self.outputs.losses()

    def options(self, task: Task, gpu: bool = False) -> Record:
        """`pacssl.stages.running.Options`. With `gpu`, a scheduler has given the job one."""
        # A current job runs only if it is forced, or because deleted images are decoded again.
        forced = task.up_to_date and task.inputs.get("data") in self._decoded
        options: Record = {
            "device": "cuda" if gpu else self.settings.device,
            "counted": gpu,
            "keep_weights": task.any_code,
            "afresh": forced and not STAGES[task.stage].trains,
            "downloads": self.settings.downloads,
        }
        if task.stage == "data" and task.run:
            options["source"] = task.run.data.settings.model_dump(include={"path", "labels"})
        if task.module == "encode":
            options["afresh"] = forced
        if task.stage == "certificate" and task.run and task.run.data.remembers_tries:
            options["plan"] = self._key
        if task.stage == "results":
            options["outdated"] = self._outdated
        return options

    @cached_property
    def _key(self) -> str:
        runs = [(run.name, run.data.survey.checksum, _weights_checksum(run)) for run in self.runs]
        return digest([runs, self.settings.certificate.model_dump(), *self._seen.values()])

    def _add_rivals(self) -> None:
        contests = defaultdict(list)
        for run in (run for run in self.runs if run.in_tables):
            contests[run.contest].append(run.prior_name)
        for names in contests.values():
            for name in names:
                if others := [self.tasks["pilot", other] for other in names if other != name]:
                    self.tasks["holdout", name].lists["rivals"] = others

    def _add_run(self, run: Run) -> dict[str, Task]:
        """Returns its last tasks."""
        study, own = self.settings, dict[str, Task]()

        def add(stage: str, name: str, reads: str, module: str = "", **settings: object) -> None:
            inputs = {source: own[source] for source in reads.split() if source in own}
            any_code = study.keep_weights and (STAGES[stage].trains or stage == "data")
            task = Task(
                self.folder, stage, name, module or stage, settings, inputs, {}, run, any_code
            )
            task.behaviours = behaviours(task.record, settings, run.data.survey.shape, self._seen)
            own[stage] = self.tasks.setdefault((stage, name), task)

        data, measure, trains = run.data, study.measure, not run.recipe.encoder.frozen
        recipe = run.recipe.model_dump(mode="json")
        early = {key: value for key, value in recipe.items() if key != "posterior"}
        if own_parts(early):
            stage_code("prior", {"recipe": early})  # refuses a user's module that cannot be found
        passes: Record = {"passes": measure.fixed_passes, "test_passes": measure.test_passes}
        add("data", data.folder, "", data=data.identity, source_checksum=data.survey.checksum)
        start: Record = {"recipe": early, "weights_checksum": _weights_checksum(run)}
        if not trains:
            start["source_checksum"] = digest([data.survey.checksum, data.settings.unseen])
            add("prior", run.prior_name, "data", "encode", **start)
        else:
            add("prior", run.prior_name, "data", **start)
            add("posterior", run.name, "data prior", recipe=recipe)
        if trains and data.survey.classes:
            add("probe", run.name, "data posterior", recipe=recipe, probe=study.probe.model_dump())
        if run.classifier_alone:
            add("pilot", run.prior_name, "data prior", "classifier", recipe=early)
            add("holdout", run.prior_name, "data prior pilot", "score", recipe=early)
        elif run.in_tables:
            # A frozen encoder's views are dear, and it has no posterior whose terms are single.
            repeats = [*REPEATS] if trains else [measure.fixed_passes]
            add("pilot", run.prior_name, "data prior", recipe=early, repeats=repeats)
            stated = data.settings.unseen and own_parts(early)
            measuring = passes | {"unseen": True} if stated else passes
            add("holdout", run.prior_name, "data prior pilot", recipe=early, **measuring)
        if run.in_tables and trains:
            add("drawn", run.name, "data prior pilot posterior", recipe=recipe, **passes)
        if run.in_tables and trains and measure.passes:
            add(
                "measure",
                run.name,
                "data prior pilot posterior",
                recipe=recipe,
                passes=measure.passes,
                test_passes=measure.test_passes,
                units_per_draw=measure.units_per_draw,
                epsilons=epsilons(loss_of(run.recipe), study.certificate.delta),
            )
        if run.in_tables and "probe" in own:
            add("sigma", run.name, "data posterior", recipe=recipe, sigma=study.sigma.model_dump())
        if run.in_tables:
            add(
                "certificate",
                run.name,
                "data prior holdout drawn measure sigma",
                recipe=recipe,
                certificate=study.certificate.model_dump(),
                candidates=run.candidates,
                set_by_classes=run.set_by_classes,
            )
        return {stage: own[stage] for stage in ("probe", "certificate") if stage in own}

    def _refuse_other_source(self, data: Data) -> None:
        """Two sources of images with one name must not replace each other's results."""
        for manifest in (self.folder / ".stamps").glob(f"{data.settings.name}-??????/dataset.json"):
            before = read_stored(manifest).provenance
            if not (before.source and data.settings.path):
                continue
            moved = set(before.source[:2]).isdisjoint(source_paths(data.settings.path))
            other = before.settings["source_checksum"] != data.survey.checksum
            if moved and other and Path(before.source[0]).exists():
                raise InputError(
                    f"The study {self.settings.study} here is of {before.source[0]}, and "
                    f"{data.settings.path} holds other images. Give `study` or the data set "
                    "another name, or give --out another folder."
                )


def _weights_checksum(run: Run) -> str:
    encoder = run.recipe.encoder
    if not (path := encoder.weights):
        folder = Path(encoder.name)
        if not (encoder.published and folder.is_dir()):
            return ""
        files = sorted(file.resolve() for file in folder.iterdir() if file.is_file())
        return digest([_file_digest(file, file.stat().st_mtime_ns) for file in files])
    if not Path(path).is_file():
        raise InputError(f"encoder.weights: {path} is not a file.")
    return _file_digest(Path(path).resolve(), Path(path).stat().st_mtime_ns)


@cache
def _file_digest(path: Path, modified: int) -> str:
    return file_digest(path)
