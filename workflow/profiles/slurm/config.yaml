# Each heavy stage is one Slurm job; downloads, certificates and reports stay on the login node.
# docs/clusters.md shows how to set an account and partitions.
__use_yte__: true
__definitions__:
  # Keep these lines in a copy. Without them a cancelled or pre-empted job hangs the study.
  - from pacssl.cluster.executor import install
  - from pacssl.cluster.sharing import runs_per_job
  - install()

executor: slurm
slurm-status-command: squeue
jobs: 50
local-cores: 2
latency-wait: 60

# A time-out counts as a failure, so a retry is what resumes the job from its checkpoint.
retries: 3
slurm-requeue: true
keep-going: true
show-failed-logs: true
rerun-incomplete: true

# With PACSSL_RUNS_PER_JOB=N, one job with one GPU does every stage of N runs, side by side.
?if runs_per_job():
  groups:
    ?for stage in "prior pilot holdout posterior drawn measure probe sigma".split():
      ?stage: runs
    # Left on the login node, these could make a job wait for itself.
    twin_prior: runs
    twin_posterior: runs
  group-components:
    runs: ?runs_per_job()
  # Or Snakemake would delete the finished stages' records when another in their job fails.
  keep-incomplete: true

# `default-resources` is left unset: giving it on the command line would replace all of it.
# `runtime` is in minutes. A job's CPUs are the study's `threads`.
set-resources:
  data:
    mem_mb: 4000 * attempt
    runtime: 60 * attempt
  prior: &resumes
    gpu: &gpu 1
    mem_mb: 8000 * attempt
    runtime: 240
  posterior: *resumes
  measure: *resumes
  pilot: &starts_again
    gpu: *gpu
    mem_mb: 8000 * attempt
    runtime: 60 * attempt
  holdout: *starts_again
  drawn: *starts_again
  probe: *starts_again
  sigma: *starts_again
