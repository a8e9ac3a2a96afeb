"""The words of a certificate. They follow from its statistics, so `verify` can check them too."""

from decimal import ROUND_CEILING, Decimal

from pacssl.bounds.certified import Statistics
from pacssl.losses.joint_embedding import JointEmbedding

_PROBE = "the top-1 error on clean images of the stored probe on the"
_BEST = "loss of each encoder's best linear map from embeddings of augmented images to labels"
_SUBJECTS = {
    "zero_one": (
        "the contrastive 0-1 risk (the chance that another image is embedded at least as close to "
        "a view as its own second view)"
    ),
    "top1_error": f"{_PROBE} backbone's features",
    "top1_error_projection": f"{_PROBE} embedding",
    "squared_loss": f"the squared {_BEST}",
    "supje": f"the SupJE {_BEST}",
}
_ASSUMPTIONS = [
    "The certificate images and future images are independent draws from one distribution.",
    "An image's two views are drawn independently, by the same augmentation.",
    "An image's embedding does not depend on the other images of its batch.",
]


def rounded_up(bound: float) -> str:
    return str(Decimal(bound).quantize(Decimal("0.0001"), ROUND_CEILING))


def sentence(name: str, statistics: Statistics, bound: float, delta: float) -> str:
    confidence, subject = 1 - Decimal(repr(delta)), _subject(name, statistics)
    return f"With probability at least {confidence}, {subject} is at most {rounded_up(bound)}."


def _subject(name: str, statistics: Statistics) -> str:
    if name not in ("loss", "mcdiarmid"):
        return _SUBJECTS[name]
    pairwise = isinstance(statistics.build_loss(), JointEmbedding)
    batches = "" if pairwise else f" on batches of {statistics.batch_size}"
    return f"the expected {statistics.loss.title}{batches}"


def assumptions(statistics: Statistics) -> list[str]:
    """Those that the statistics imply. Who measures adds what must not have seen the split."""
    stated = list(_ASSUMPTIONS)
    if classes := len(statistics.class_counts):
        stated.append(f"Every image, and each of its views, has one of the {classes} labels.")
    if statistics.uniform_classes:
        stated.append("All classes are equally likely.")
    stated.append(
        f"The run was chosen among at most {statistics.candidates} by what this split shows."
        if statistics.candidates > 1
        else "The run was not chosen among others by what this split shows."
    )
    return stated


def delta_scope(statistics: Statistics) -> str:
    claims = statistics.claims
    return "per claim" if claims == 1 else f"joint over the {claims} claims of this run"
