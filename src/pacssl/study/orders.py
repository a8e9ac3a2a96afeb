"""What a cluster's jobs are told, so that none has to plan the study or look at its images."""

import atexit
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pacssl.storage import labelled, read_json, write_json

VARIABLE = "PACSSL_ORDERS"
"""Names the file. Each run of Snakemake has its own, so a second one disturbs no queued job."""


class Order(NamedTuple):
    stage: str
    name: str
    rule: str
    inputs: list[str]
    job: str
    """As JSON."""


def issue(orders: Iterable[Order], folder: Path) -> None:
    """For the jobs that this process will submit, which inherit its environment."""
    path = folder.absolute() / f"orders-{uuid.uuid4().hex}.json"
    write_json(path, labelled("orders", {"orders": list(orders)}))
    os.environ[VARIABLE] = str(path)
    atexit.register(path.unlink, missing_ok=True)


def received() -> dict[tuple[str, str], Order]:
    """By stage and name. Empty if none arrived, or their Snakemake has ended."""
    if not (path := Path(os.environ.get(VARIABLE, ""))).is_file():
        return {}
    orders = (Order(*entry) for entry in read_json(path, "orders")["orders"])
    return {(order.stage, order.name): order for order in orders}
