# Notes what becomes of each job, for `pacssl status` and the progress display.

from snakemake.logging import logger

from pacssl.study.follower import Follower, Scheduled


def scheduled():
    jobs = (job for job in workflow.dag.needrun_jobs() if job.log)
    return [
        Scheduled(j.jobid, j.name, j.wildcards.get("name", ""), Path(j.output[0]), Path(j.log[0]))
        for j in jobs
    ]


def about_this_run():
    cores = workflow.resource_settings.cores
    return {"config": config, "changes": changes, "dry": workflow.dryrun, "cores": cores}


logger.addHandler(Follower(plan, scheduled, about_this_run))
