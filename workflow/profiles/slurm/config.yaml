# Each heavy stage is one Slurm job; downloads, certificates and reports stay on the login node.
# docs/running.md shows how to set an account and partitions.
__use_yte__: true
__definitions__:
  - from snakemake_executor_plugin_pacssl_slurm.sharing import runs_per_job
  - import snakemake_executor_plugin_slurm  # of the extra `slurm`

# Snakemake's own `slurm` can wait for ever on a job that was cancelled, pre-empted or lost.
executor: pacssl-slurm
pacssl-slurm-status-command: squeue
jobs: 50
local-cores: 2
latency-wait: 60

# A time-out counts as a failure, so a retry is what resumes the job from its checkpoint.
retries: 3
pacssl-slurm-requeue: true
keep-going: true
show-failed-logs: true
rerun-incomplete: true

# With PACSSL_RUNS_PER_JOB=N, one job with one GPU does every stage of N runs, side by side.
?if runs_per_job():
  groups:
    ?for stage in "prior encode pilot holdout posterior drawn measure probe sigma".split():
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
  data: &without_gpu
    mem_mb: 4000 * attempt
    runtime: 60 * attempt
  classifier: *without_gpu
  score: *without_gpu
  prior: &resumes
    gpu: &gpu 1
    mem_mb: 8000 * attempt
    runtime: 240
  posterior: *resumes
  measure: *resumes
  encode: *resumes
  pilot: &starts_again
    gpu: *gpu
    mem_mb: 8000 * attempt
    runtime: 60 * attempt
  holdout: *starts_again
  drawn: *starts_again
  probe: *starts_again
  sigma: *starts_again
