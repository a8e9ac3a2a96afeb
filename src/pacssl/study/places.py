from pacssl.store.layout import STAGES

__all__ = ["STAGES"]
