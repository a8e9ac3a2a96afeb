# Snakemake reads this wherever the Snakefile is the main one. The workflow is right without it.

# A job that was killed goes on from its checkpoint, or reuses its result.
rerun-incomplete: true
# The default solves a linear program whenever a job ends.
scheduler: greedy
# Keeps the journal that `pacssl status` reads.
logger: [pacssl]
