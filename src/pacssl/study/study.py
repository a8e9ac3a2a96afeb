"""A study: all the runs of a config, and the tasks that make their results."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pacssl.config.study_settings import StudySettings
from pacssl.store.behaviour import fingerprint_behaviour
from pacssl.store.contents import SearchRecord
from pacssl.store.layout import STAGES
from pacssl.store.records import read_stage_record
from pacssl.study.datasets import check_same_source
from pacssl.study.job_settings import search_settings, settings_by_rule, weights_checksum
from pacssl.study.presentation import Presentation
from pacssl.study.runs import Run, list_runs
from pacssl.study.tasks import Task, share_trainings, upstream
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest

_STAGE_OF_FROZEN_RULE = {"encode": "prior", "classifier": "pilot", "score": "holdout"}
_MOST_SHOWN_CHANGES = 4


class Study:
    """The runs and tasks that a config asks for, and which of their stored results are current.

    Making a `Study` checks the config and looks at the images, but runs no job. Its results lie in
    `root/results/NAME`.
    """

    def __init__(self, config: Record, root: Path = Path()) -> None:
        self.config = config
        self.settings, self._defaults = StudySettings.split(config)
        self.folder = root / self.settings.folder
        self.runs = list_runs(self.settings, self._defaults, self.folder)
        self._candidates: dict[str, list[Run]] = defaultdict(list)
        for run in self.runs:
            if run.search:
                self._candidates[run.search].append(run)
        self.datasets = {run.data.name: run.data for run in self.runs}
        for data in self.datasets.values():
            check_same_source(data, self.folder)

        self.tasks: dict[tuple[str, str], Task] = {}
        """Every task, by its stage and its name."""
        self._behaviours: dict[str, str] = {}
        self._bound_behaviours: dict[str, str] = {}  # apart, since they are no part of an attempt
        for run in self.runs:
            self._add_tasks(run)
        if self.settings.certificate.bounds and not self._bound_behaviours:
            raise InputError(
                "certificate.bounds: no run measures the posterior's average, which they bound. "
                "That needs an encoder that trains, no `finetune`, and measure.passes above 0."
            )
        self._connect_candidates()
        share_trainings(self.tasks.values())
        self._winners: dict[str, str] = {}
        self.decide(search for search in self.open_searches() if search.up_to_date)

        # Look at the files now: Snakemake asks for a job's options only when other jobs have run.
        data_tasks = (task for task in self.tasks.values() if task.stage == "data")
        self._decoded = {task for task in data_tasks if task.has_files()}
        stale = self.presentation.stale_files()
        self._stale_files = {str(file): file.stat().st_mtime_ns for file in stale}

    def wanted(self) -> list[Task]:
        """Return the tasks that the default target needs, each after its inputs."""
        return list(self._wanted)

    def open_searches(self) -> list[Task]:
        """Return the searches by halving whose winners are not known yet."""
        names = (name for name in self._candidates if name not in self._winners)
        return [self.tasks["search", name] for name in names]

    def decide(self, searches: Iterable[Task], presume: bool = False) -> None:
        """Read the winners of finished searches, and plan their runs in place of those searches.

        With `presume`, each one's first candidate stands in for its winner, as an estimate needs.
        """
        for search in searches:
            self._winners[search.name] = (
                self._candidates[search.name][0].name
                if presume
                else read_stage_record(search.record).content_as(SearchRecord).winner
            )
        self.presentation = self._present()
        self.tasks = self.tasks | {(t.stage, t.name): t for t in self.presentation.tasks}
        self._wanted = self.with_inputs(self.presentation.targets)

    def with_inputs(self, tasks: Iterable[Task]) -> list[Task]:
        """Return these tasks and all that they need, each after its inputs."""
        needed = upstream(tasks)
        return self.in_order(task for task in self.tasks.values() if task in needed)

    def _present(self) -> Presentation:
        """Plan the outputs without the losers of searches, and make them wait for open ones.

        Until a search has ended, its first candidate decides which outputs there are.
        """
        tasks, awaited = dict(self.tasks), {}
        for name, candidates in self._candidates.items():
            for run in candidates:
                # The sweep shows its probes whoever wins.
                stages = ["certificate", "own_bounds"] + ["probe"] * (run.alpha is None)
                for key in ((stage, run.name) for stage in stages if (stage, run.name) in tasks):
                    if run.name != self._winners.get(name, candidates[0].name):
                        del tasks[key]
                    elif name not in self._winners:
                        awaited[tasks[key]] = tasks["search", name]
        return Presentation(self.folder, self.settings, self._defaults, self.runs, tasks, awaited)

    @staticmethod
    def in_order(tasks: Iterable[Task]) -> list[Task]:
        """Sort tasks so that each comes after its inputs."""
        order = list(STAGES)
        return sorted(tasks, key=lambda task: (order.index(task.stage), bool(task.original)))

    def changes(self) -> list[str]:
        """Return lines that tell the user what has changed since the stored results were made."""
        wanted = self.wanted()
        counts = Counter(
            (task.stage, "; ".join(task.changes[:_MOST_SHOWN_CHANGES]))
            for task in wanted
            if task.changes
        )
        lines = [
            f"  {stage}: {why}" if count == 1 else f"  {stage} ({count} jobs): {why}"
            for (stage, why), count in counts.items()
        ]
        if any(task.trains and task.stored and not task.up_to_date for task in wanted):
            lines.append(
                "A stage whose settings, code and decoded images turn out as before reuses its "
                "result. Old weights are kept: keep_weights=true accepts them after a change of "
                "pacssl, and keep_weights=all after a harmless edit of your code or an objective."
            )
        if lines:
            lines.insert(0, "Since the stored results were made:")
        return lines + self._describe_unconfirmed_code() + self.presentation.describe_omissions()

    def _describe_unconfirmed_code(self) -> list[str]:
        """Warn of kept weights that may be shown under the name of code that did not train them."""
        labels = {
            label
            for task in self.wanted()
            if task.keep_weights and task.stored and not task.changes
            for label in task.code.unconfirmed(task.stored.provenance.code)
        }
        if not labels:
            return []
        return [
            "keep_weights accepts weights that may have been trained with another version of "
            f"{', '.join(sorted(labels))}."
        ]

    def options(self, task: Task, gpu: bool = False) -> Record:
        """Return the fields of a job's `JobOptions`. With `gpu`, a scheduler has given it a GPU."""
        # A current job runs only if it is forced, or because deleted images are decoded again.
        forced = task.up_to_date and task.inputs.get("data") in self._decoded
        options: Record = {
            "device": "cuda" if gpu else self.settings.device,
            "gpu_assigned": gpu,
            "keep_weights": task.keep_weights,
            "recompute": forced and not (task.trains or task.original or task.stage == "search"),
            "downloads": self.settings.downloads,
        }
        if task.stage == "data" and task.run:
            options["source"] = task.run.data.settings.model_dump(include={"path", "labels"})
        if task.stage == "certificate" and task.run and task.run.data.counts_attempts:
            options["attempt_key"] = self._attempt_key
        if task.stage == "results":
            options["outdated"] = self._stale_files
        return options

    @cached_property
    def _attempt_key(self) -> str:
        """A digest of the runs and the request, which together are one attempt to certify."""
        runs = [(run.name, run.data.survey.checksum, weights_checksum(run)) for run in self.runs]
        request = self.settings.certificate.without_bounds()
        return digest([runs, request, *self._behaviours.values(), *self._candidates])

    def _add_tasks(self, run: Run) -> None:
        """Add a run's tasks, except those that it shares with an earlier run."""
        tasks: dict[str, Task] = {}
        for rule, settings in settings_by_rule(run, self.settings).items():
            if rule == "certificate" and run.search:
                tasks["search"] = self._search_of(run.search, tasks)
            stage = _STAGE_OF_FROZEN_RULE.get(rule, rule)
            name = run.folder_name(stage)
            if (stage, name) not in self.tasks:
                self._add(Task(self.folder, stage, name, rule, settings, run=run), tasks)
            tasks[stage] = self.tasks[stage, name]

    def _add(self, task: Task, earlier: dict[str, Task]) -> None:
        assert task.run
        task.connect(earlier)
        if STAGES[task.stage].trains or task.stage in ("data", "search"):
            task.keep_weights = self.settings.keep_weights
        known = self._bound_behaviours if task.stage == "own_bounds" else self._behaviours
        shape = task.run.data.survey.shape
        task.behaviours = fingerprint_behaviour(task.record, task.settings, shape, known)
        self.tasks[task.stage, task.name] = task

    def _search_of(self, name: str, earlier: dict[str, Task]) -> Task:
        """The task of a search, which is added if it is new. `earlier` are a candidate's tasks."""
        if ("search", name) not in self.tasks:
            runs = self._candidates[name]
            one_prior = len({run.prior_name for run in runs}) == 1
            task = Task(self.folder, "search", name, "search", search_settings(runs, one_prior))
            task.run = runs[0]
            self._add(task, earlier if one_prior else {"data": earlier["data"]})
        return self.tasks["search", name]

    def _connect_candidates(self) -> None:
        """Give each job that scores a classifier the pilots of those that it competes with."""
        groups = defaultdict(list)
        for run in self.runs:
            if run.in_tables:
                groups[run.validation_group].append(run)
        for runs in groups.values():
            finetunes = runs[0].recipe.finetune
            pilot, scoring = ("validation", "winner") if finetunes else ("pilot", "holdout")
            names = [run.folder_name(pilot) for run in runs]
            for name in names:
                if others := [self.tasks[pilot, other] for other in names if other != name]:
                    self.tasks[scoring, name].input_lists["other_pilots"] = others
