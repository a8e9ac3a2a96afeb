"""Snakemake's `--executor pacssl-slurm`. It has the Slurm plugin's options as --pacssl-slurm-…"""

from importlib.util import find_spec

from snakemake_interface_executor_plugins.executors.base import AbstractExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

if find_spec("snakemake_executor_plugin_slurm"):
    from snakemake_executor_plugin_slurm import ExecutorSettings, common_settings

    from snakemake_executor_plugin_pacssl_slurm.executor import Executor
else:  # Snakemake loads this plugin on every start, even if the extra `slurm` is not installed
    Executor = AbstractExecutor  # type: ignore[misc]
    common_settings = CommonSettings(
        non_local_exec=True, implies_no_shared_fs=False, job_deploy_sources=False
    )
