# Plans the study. The plan knows settings and staleness; the rules, the DAG.

import time

from snakemake.cli import get_argument_parser

from pacssl.study.plan import Plan
from pacssl.study.selection import targeted

# A stale result depends on this file, which is rewritten whenever there is one.
CHANGED = SCRATCH / "settings-or-code-changed"


def command_line_targets():
    """Snakemake tells its targets only once the Snakefile is read, too late to plan by them."""
    if not any(re.search("(tables|figures)/", argument) for argument in sys.argv[1:]):
        return set()
    return set(get_argument_parser().parse_known_args()[0].targets)


try:
    targets = command_line_targets()
    TARGETED = targeted(targets, SETTINGS.folder)
    if TARGETED and len(TARGETED) == len(targets):
        config["only"] = list(TARGETED.values())
    elif SETTINGS.only:
        config["only"] = [*SETTINGS.only, *TARGETED.values()]
    plan = Plan(config)
    changes = plan.changes() if workflow.is_main_process else []
    stale = (task.stored and not task.settled for task in plan.tasks.values())
    if not CHANGED.exists() or (workflow.is_main_process and any(stale)):
        write_text(CHANGED, str(time.time_ns()))
except InputError as error:
    raise WorkflowError(str(error)) from None
if changes:
    print(*changes, sep="\n", file=sys.stderr)

HAS_SWEEP = plan.has_sweep
TWINS = [key for key, task in plan.tasks.items() if task.original]


def planned(stage, name):
    if (stage, name) not in plan.tasks:
        raise WorkflowError(f"This config has no {stage} stage for {name or 'the study'}.")
    return plan.tasks[stage, name]


@cache
def forced():
    if not workflow.is_main_process:  # a cluster job is always forced, which says nothing
        return set()
    asked = workflow.dag_settings
    names = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
    return set(plan.tasks.values()) if asked.forceall else plan.named(names)


@cache
def after_forced():
    return plan.with_later(forced())


def labels(task):
    return list(task.related) if NEEDS[task.stage] == ["*"] else NEEDS[task.stage]


def input_files(stage, name):
    task = planned(stage, name)
    sources = [task.related[label] for label in labels(task) if label in task.related]
    if task not in after_forced() and task.settled:
        # Neither file times nor decoding the images again may rerun a finished job.
        return [ancient(str(source.record)) for source in sources if source.stage != "data"]
    sources += task.originals.values()
    arrays = task.related["data"].files[1:] if stage in READS_IMAGES and not task.original else []
    return [*(str(source.record) for source in sources), *map(str, arrays), str(CHANGED)]


def job_for(stage, name):
    task = planned(stage, name)
    return plan.job(task, labels(task), task in forced())


def all_orders():
    for (stage, name), task in plan.tasks.items():
        if name:  # the study's own stages stay on the login node
            files, told = input_files(stage, name), job_for(stage, name).model_dump_json()
            yield orders.Order(stage, name, task.rule, files, told)


def download(wildcards):
    data = next(data for data in plan.datasets.values() if data.folder == wildcards.name)
    return [] if data.settings.path else ancient(f"{STUDY}/.stamps/{data.settings.name}.downloaded")


def print_summary():
    from pacssl.report.summary import summary

    if Plan(config).tasks["report", ""].settled:
        print(f"\n{summary(plan.folder)}\n")
