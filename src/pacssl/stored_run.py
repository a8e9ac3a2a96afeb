from pacssl.store.runs import FROZEN_FILES, FROZEN_RECORD, FrozenRecord, StoredRun, open_run

__all__ = ["FROZEN_FILES", "FROZEN_RECORD", "FrozenRecord", "StoredRun", "open_run"]
