"""One job of the workflow, with its log and its heartbeat."""

import json
import logging
import sys
import traceback
from pathlib import Path

from pacssl.stages.running import Options, log, run_stage
from pacssl.utils.errors import InputError
from pacssl.utils.progress import keep_heartbeat
from pacssl.utils.storage import Record


def work(request: Record) -> int:
    """Returns the exit status."""
    job = request["job"]
    try:
        logging.basicConfig(
            filename=request["log"], format="%(asctime)s %(message)s", encoding="utf-8", force=True
        )
        logging.captureWarnings(True)
        log.setLevel(logging.INFO)
        log.info("Making %s", job["outputs"][0])
        with keep_heartbeat(Path(request["log"])):
            run_stage(**job | {"options": Options(**job["options"])})
        log.info("Done")
        return 0
    except (InputError, OSError) as error:
        log.error("%s", error)
        print(f"Cannot make {job['outputs'][0]}: {error}", file=sys.stderr)
    except Exception:
        log.exception("Failed")
        traceback.print_exc()
    return 1


if __name__ == "__main__":
    sys.exit(work(json.load(sys.stdin)))
