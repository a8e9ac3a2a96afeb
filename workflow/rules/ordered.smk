# In a cluster job this stands in for planned.smk, with the answers that the main process wrote down.

from pacssl.study.job import Job

TARGETED, HAS_SWEEP = {}, False
TWINS = [(order.stage, order.name) for order in ORDERS.values() if order.rule != order.stage]


def input_files(stage, name):
    order, own = ORDERS[stage, name], workflow.dag_settings.target_jobs
    # Another job's result is taken as it is.
    is_own = any((job.rulename, job.wildcards_dict) == (order.rule, {"name": name}) for job in own)
    return order.inputs if is_own else []


def job_for(stage, name):
    return Job.model_validate_json(ORDERS[stage, name].job)


def download(wildcards):
    return []
