# Targets to name on the command line. Each makes one stage for every run of the study.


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
