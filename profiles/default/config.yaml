# Snakemake applies this profile unless the workflow is imported as a module. The results are the
# same without it.

# Start a killed job again. It resumes from its checkpoint, or reuses its result.
rerun-incomplete: true
# The default scheduler is slow: it solves a linear program whenever a job ends.
scheduler: greedy
# Write the journal that `pacssl status` reads.
logger: [pacssl]
