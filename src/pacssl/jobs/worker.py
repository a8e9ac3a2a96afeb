"""Run one job of the workflow, with its log and its heartbeat.

The fork server calls `run_request`. Where there is no server, this module runs as a program, and
reads the request from its standard input.
"""

import json
import logging
import sys
import traceback
from pathlib import Path

from pacssl.stages.running import JobOptions, log, run_stage
from pacssl.utils.errors import InputError
from pacssl.utils.progress import keep_heartbeat
from pacssl.utils.storage import Record
from pacssl.utils.text import print_notice


def run_request(request: Record) -> int:
    """Run the job that `pacssl.jobs.client.run_job` asks for, and return its exit status."""
    job = request["job"]
    try:
        logging.basicConfig(
            filename=request["log"], format="%(asctime)s %(message)s", encoding="utf-8", force=True
        )
        logging.captureWarnings(True)
        log.setLevel(logging.INFO)
        log.info("Making %s", job["record"])
        with keep_heartbeat(Path(request["log"])):
            run_stage(**job | {"options": JobOptions(**job["options"])})
        log.info("Done")
        return 0
    except (InputError, OSError) as error:
        log.error("%s", error)
        print_notice(f"Cannot make {job['record']}: {error}")
    except Exception:
        log.exception("Failed")
        print_notice(traceback.format_exc())
    return 1


if __name__ == "__main__":
    sys.exit(run_request(json.load(sys.stdin)))
