from pacssl.store.runs import FrozenRecord, StoredRun, open_run

__all__ = ["FrozenRecord", "StoredRun", "open_run"]
