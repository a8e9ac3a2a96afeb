"""The last import of the process that jobs are forked from."""

import gc
import sys

from pacssl.study.fingerprint import stage_code
from pacssl.study.places import STAGES

for stage in STAGES:
    if f"pacssl.stages.make_{stage}" in sys.modules:
        stage_code(stage, {})  # cached, so that a record names the code that ran, not a later edit
if "torch" in sys.modules:
    import torch._dynamo  # noqa: F401  # each optimiser would
gc.freeze()  # a collection in a job would copy every page that it walks
