"""Settings of the certificate stage. Changing them never retrains."""

from typing import Literal

from pydantic import Field

from pacssl.schema import Settings


class CertificateSettings(Settings):
    delta: float = Field(default=0.04, gt=0, lt=1)
    """The probability that a certificate fails."""
    joint: bool = False
    """Share δ among all claims about a run, so that they hold together."""
    class_balance: Literal["measured", "uniform"] = "measured"
    """Transfer bounds use a lower bound on the rarest class's share, or assume equal shares."""
