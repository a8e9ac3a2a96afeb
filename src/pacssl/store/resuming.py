"""Which checkpoints a job may go on from. One of other data could void its certificates."""

from collections.abc import Mapping

from pacssl.store.legacy.checkpoints import former_keys
from pacssl.store.records import Stored
from pacssl.utils.storage import Record, digest


def checkpoint_key(
    stage: str, settings: Record, code: dict[str, str] | None, inputs: Mapping[str, Stored]
) -> str:
    checksums = {label: stored.checksums(stage)[0] for label, stored in inputs.items()}
    return f"{digest([settings, checksums])}-{digest(code)}"


def may_resume(
    stage: str,
    settings: Record,
    code: dict[str, str] | None,
    inputs: Mapping[str, Stored],
    key: str,
) -> bool:
    """Without `code`, any code's checkpoint will do."""
    own = checkpoint_key(stage, settings, code, inputs)
    if code is not None:
        return key == own
    return key.partition("-")[0] in (own.partition("-")[0], *former_keys(stage, settings, inputs))
