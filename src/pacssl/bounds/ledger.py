"""`Budget`: divides a certificate's failure probability δ, and lists where each part went."""

from dataclasses import dataclass, field

from pacssl.utils.storage import Record


@dataclass(frozen=True)
class Budget:
    """A part of δ that is still to be spent. All parts of one certificate share one ledger."""

    delta: float
    ledger: list[Record] = field(default_factory=list)
    """An entry with a `purpose` and a `delta` for each part that was spent."""

    def part(self, share: float) -> "Budget":
        """Return a smaller budget that writes to the same ledger."""
        return Budget(self.delta * share, self.ledger)

    def spend(self, purpose: str, share: float = 1.0) -> float:
        """Enter this share of the budget in the ledger, and return it as a δ."""
        self.ledger.append({"purpose": purpose, "delta": self.delta * share})
        return self.delta * share

    def one_of(self, count: int, others: str) -> "Budget":
        """Return one statement's share in a union bound over `count` statements.

        The rest is entered in the ledger with the purpose `others`.
        """
        if count > 1:
            self.spend(others, 1 - 1 / count)
        return self.part(1 / count)
