# Targets to name on the command line. `all` is the default. Each of the others makes one stage for
# every run of the study. A search by halving comes first, since only its winner counts.


rule all:
    input:
        every(rules.search.output.record, *rules.results.output),
        every(*rules.table.output),
        every(*rules.figure.output, *rules.ratio_sweep.output),
        every(*rules.report.output),


rule priors:
    input:
        every(rules.search.output.record, rules.prior.output.record),


rule posteriors:
    input:
        every(rules.search.output.record, rules.posterior.output.record),


rule certificates:
    input:
        every(rules.search.output.record, rules.certificate.output.record),


rule probes:
    input:
        every(rules.search.output.record, rules.probe.output.record),


rule sigmas:
    input:
        every(rules.search.output.record, rules.sigma.output.record),


rule tables:
    input:
        every(*rules.table.output),


rule figures:
    input:
        every(*rules.figure.output, *rules.ratio_sweep.output),
