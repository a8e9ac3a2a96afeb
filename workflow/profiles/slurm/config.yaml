# Submit each costly stage to Slurm. Downloads, certificates and reports run on the login node.
# docs/running.md shows how to set an account and partitions.
__use_yte__: true
__definitions__:
  - from snakemake_executor_plugin_pacssl_slurm.sharing import runs_per_job
  - import snakemake_executor_plugin_slurm  # fails unless pacssl's extra `slurm` is installed

# Snakemake's `slurm` executor can wait for ever on a job that was cancelled, pre-empted or lost.
executor: pacssl-slurm
pacssl-slurm-status-command: squeue
jobs: 50
local-cores: 2
latency-wait: 60

# A job that runs out of time counts as failed. Its retry resumes from the last checkpoint.
retries: 3
pacssl-slurm-requeue: true
keep-going: true
show-failed-logs: true
rerun-incomplete: true

# With PACSSL_RUNS_PER_JOB=N, one job with one GPU does every stage of N runs, side by side.
?if runs_per_job():
  groups:
    ?for stage in "prior encode pilot holdout finetune validation winner posterior drawn measure probe sigma".split():
      ?stage: runs
    # These copy weights between runs. On the login node, they could make a job wait for itself.
    twin_prior: runs
    twin_posterior: runs
  group-components:
    runs: ?runs_per_job()
  # Without this, Snakemake deletes the records of finished stages if another in their job fails.
  keep-incomplete: true

# There are no `default-resources`, because giving any on the command line would replace them all.
# `runtime` is in minutes. Each job gets as many CPUs as the config's `threads`.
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
  finetune: *resumes
  search: *resumes
  measure: *resumes
  encode: *resumes
  pilot: &starts_again
    gpu: *gpu
    mem_mb: 8000 * attempt
    runtime: 60 * attempt
  holdout: *starts_again
  validation: *starts_again
  winner: *starts_again
  drawn: *starts_again
  probe: *starts_again
  sigma: *starts_again
