# Run one job on each of this machine's GPUs.
# With `--resources gpu=N`, N jobs run at once and are spread over the GPUs.
__use_yte__: true
__definitions__:
  - from torch.cuda import device_count

cores: all
keep-going: true
show-failed-logs: true
rerun-incomplete: true

# At least 1: with 0, Snakemake would lower each job's request to 0, and it would run on the CPU.
resources:
  gpu: ?max(1, device_count())

set-resources:
  prior: {gpu: 1}
  encode: {gpu: 1}
  posterior: {gpu: 1}
  pilot: {gpu: 1}
  holdout: {gpu: 1}
  search: {gpu: 1}
  finetune: {gpu: 1}
  validation: {gpu: 1}
  winner: {gpu: 1}
  drawn: {gpu: 1}
  measure: {gpu: 1}
  probe: {gpu: 1}
  sigma: {gpu: 1}

# The GPU does the work. With more threads, jobs would wait for CPU cores while GPUs stood idle.
set-threads:
  prior: 1
  encode: 1
  posterior: 1
  pilot: 1
  holdout: 1
  search: 1
  finetune: 1
  validation: 1
  winner: 1
  drawn: 1
  measure: 1
  probe: 1
  sigma: 1
