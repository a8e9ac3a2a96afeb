# One stage of the whole grid, to name on the command line.


def every(*stages):
    return lambda wildcards: files_of(task for task in plan.wanted() if task.stage in stages)


rule priors:
    input:
        every("prior"),


rule posteriors:
    input:
        every("posterior"),


rule certificates:
    input:
        every("certificate"),


rule probes:
    input:
        every("probe"),


rule sigmas:
    input:
        every("sigma"),


rule tables:
    input:
        every("table"),


rule figures:
    input:
        every("figure", "ratio_sweep"),
