# Each heavy stage is one Slurm job; downloads, certificates and reports stay on the login node.
# docs/clusters.md shows how to set an account and partitions.
executor: slurm
jobs: 50
local-cores: 2
latency-wait: 60

# A time-out counts as a failure, so a retry is what resumes the job from its checkpoint.
retries: 3
slurm-requeue: true
keep-going: true
show-failed-logs: true
rerun-incomplete: true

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
