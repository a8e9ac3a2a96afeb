# Targets to name on the command line. `all` is the default. Each of the others makes one stage for
# every run of the study.


rule all:
    input:
        every(*rules.results.output),
        every(*rules.table.output),
        every(*rules.figure.output, *rules.ratio_sweep.output),
        every(*rules.report.output),


rule priors:
    input:
        every(rules.prior.output.record),


rule posteriors:
    input:
        every(rules.posterior.output.record),


rule certificates:
    input:
        every(rules.certificate.output.record),


rule probes:
    input:
        every(rules.probe.output.record),


rule sigmas:
    input:
        every(rules.sigma.output.record),


rule tables:
    input:
        every(*rules.table.output),


rule figures:
    input:
        every(*rules.figure.output, *rules.ratio_sweep.output),
