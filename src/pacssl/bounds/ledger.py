"""An account of where the failure probability δ goes."""

from dataclasses import dataclass, field

from pacssl.utils.storage import Record


@dataclass(frozen=True)
class Budget:
    """A part of δ. All the parts of one certificate write to the same ledger."""

    delta: float
    ledger: list[Record] = field(default_factory=list)

    def part(self, share: float) -> "Budget":
        return Budget(self.delta * share, self.ledger)

    def spend(self, purpose: str, share: float = 1.0) -> float:
        self.ledger.append({"purpose": purpose, "delta": self.delta * share})
        return self.delta * share

    def one_of(self, count: int, others: str) -> "Budget":
        """A union bound over `count` statements: keep one share, and book the rest to `others`."""
        if count > 1:
            self.spend(others, 1 - 1 / count)
        return self.part(1 / count)
