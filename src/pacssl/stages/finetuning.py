"""The three stages of a run that fine-tunes: train, validate, and score the winner.

Such a run certifies one classifier: the fine-tuned network, or the probe if that is as good in
validation. Only the last stage reads the certificate split, and only with that classifier.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from pacssl.augment.augmenter import Augmenter
from pacssl.augment.finetune_steps import Erasing, Shift
from pacssl.config.recipe import Recipe
from pacssl.data.store import Split
from pacssl.evaluation.finetuned import choose_classifier
from pacssl.evaluation.pilot import check_finite, predict
from pacssl.evaluation.probe_fitting import fit_classifier, fit_logistic
from pacssl.evaluation.sample import MAX_HEAD_IMAGES, Sample, Units, finetuning_images
from pacssl.models.encoder import Encoder, check_independent_rows
from pacssl.models.encoder_settings import Classifier
from pacssl.models.gaussian import GaussianModule
from pacssl.models.inference import FeatureExtractor
from pacssl.runtime.reproducibility import Checkpoint, derive_seed
from pacssl.runtime.tensors import to_device
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.frozen import sample_of, sample_with_features, save_predictions
from pacssl.stages.running import StageContext
from pacssl.stages.training import shrunk_views
from pacssl.store.contents import Fitted, MeasurementRecord
from pacssl.store.evaluation_files import load_pilot, lost_in_validation, record_pilot
from pacssl.store.live_curve import live_curve_writer
from pacssl.store.records import StageRecord
from pacssl.training.curves import Curve
from pacssl.training.supervised import train_classifier

_IMAGES_AT_ONCE = 256
HEAD_PENALTY = 0.3


def finetune_network(
    out: StageContext, data: StageRecord, prior: StageRecord, recipe: Recipe
) -> Fitted:
    """Train the prior's mean, or a pretrained encoder, on the prior split's labels and store it."""
    job = EncoderRun(out, data, recipe)
    split, precision = job.dataset.prior, prior.content_as(Fitted).precision
    with live_curve_writer(out.record) as show:
        network, curve = fit_network(
            recipe,
            job.load_mean(prior),
            job.normalisation,
            split[: finetuning_images(Units.of(split.groups))],
            len(job.dataset.classes),
            precision,
            job.checkpoint,
            show,
        )
    return Fitted(weights=job.save(network, network.mean), precision=precision, curve=curve)


def fit_network(
    recipe: Recipe,
    encoder: Encoder,
    normalisation: tuple[Sequence[float], Sequence[float]],
    split: Split,
    classes: int,
    precision: str | None = None,
    checkpoint: Checkpoint | None = None,
    on_epoch: Callable[[Curve], None] | None = None,
) -> tuple[GaussianModule[Encoder], Curve]:
    """Turn an encoder into a classifier as the recipe says. Its weights are the result's means.

    It is given no image but those that it trains on, since no others may affect the weights.
    """
    assert recipe.finetune
    settings, views = recipe.finetune, recipe.finetune.views
    steps = Shift(most=views.shift), Erasing(side=views.erase)
    augmenter = Augmenter(views.augment, *normalisation, encoder.device, steps)
    encoder.make_classifier(Classifier(classes=classes))
    if encoder.settings.frozen:  # it was checked with fixed weights, which may hide a branch
        images = augmenter.clean(to_device(split.images[:2], encoder.device))
        check_independent_rows(encoder.backbone, images, encoder.settings.published)
    if recipe.has_learnt_features:
        _start_head_at_probe(encoder, augmenter, split[:MAX_HEAD_IMAGES], classes)
    network = encoder.into_gaussian(recipe.prior.sigma, encoder.device, precision)
    keeps_statistics = encoder.settings.brings_weights
    curve = train_classifier(
        network,
        split.images,
        split.labels,
        augmenter,
        settings,
        derive_seed(recipe.seed, "finetune"),
        early_views=shrunk_views("finetune", views, augmenter, encoder, split),
        batch_norm_views=None if keeps_statistics else lambda images, _: augmenter.clean(images),
        checkpoint=checkpoint,
        on_epoch=on_epoch,
        name="finetune",
    )
    # Only now, since a step of training takes one view.
    encoder.classifier = Classifier(classes=classes, mirror_average=settings.mirror_average)
    return network, curve


@torch.no_grad()
def _start_head_at_probe(
    encoder: Encoder, augmenter: Augmenter, split: Split, classes: int
) -> None:
    """A head that starts far from its optimum distorts good features (Kumar et al., 2022)."""
    features = features_of(encoder, augmenter, split)(np.arange(len(split)))
    check_finite(features)
    probe = torch.from_numpy(fit_logistic(features, split.labels, classes, penalty=HEAD_PENALTY))
    encoder.head.load_state_dict({"weight": probe[:-1].T, "bias": probe[-1]})


def validate_network(
    out: StageContext, data: StageRecord, prior: StageRecord, finetune: StageRecord, recipe: Recipe
) -> Fitted:
    """Fit the probe, compare the fine-tuned network with it, and store the better one's pilot.

    The stage `pilot` would be unfair to the probe, since it validates under the prior's noise.
    """
    job = EncoderRun(out, data, recipe)
    split, classes = job.dataset.prior, job.dataset.classes
    probe = fit_classifier(_sample(job, job.load_mean(prior), split, prior), classes)
    network = job.load_mean(finetune)
    chosen = choose_classifier(_sample(job, network, split, prior), head_of(network), probe)
    by_probe, by_network = chosen.candidates
    fitted, start = record_pilot(out.weights, chosen), prior.content_as(Fitted)
    errors = {
        "trial.probe.top1_error": by_probe.error,
        "trial.finetuned.top1_error": by_network.error,
    }
    return Fitted(
        weights=fitted.weights,
        frozen=network.describe(job.dataset.manifest.shape) if by_network.chosen else start.frozen,
        encoder=start.encoder,
        quantities=fitted.quantities | errors,
    )


def score_winner(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    finetune: StageRecord,
    validation: StageRecord,
    recipe: Recipe,
    other_pilots: Sequence[StageRecord] = (),
    unseen: bool = False,
) -> MeasurementRecord:
    """Classify the certificate split with the run's classifier, unless another run's did better.

    `unseen` is a setting only so that withdrawing it checks a user's code again.
    """
    pilot = load_pilot(validation)
    _, by_network = pilot.candidates
    winner = finetune if by_network.chosen else prior
    weights = {winner.stage: winner.content_as(Fitted).weights}
    weights["pilot"] = validation.content_as(Fitted).weights
    if lost_in_validation(validation, other_pilots):
        return MeasurementRecord(measurement=None, weights=weights, quantities={})
    job = EncoderRun(out, data, recipe)
    encoder, dataset = job.load_mean(winner), job.dataset
    test = _sample(job, encoder, dataset.test, prior) if len(dataset.test) else None
    predictions = predict(pilot, _sample(job, encoder, dataset.certificate, prior), test)
    weights["scores"] = save_predictions(out, data, dataset, pilot, predictions)
    return MeasurementRecord(
        measurement=None, weights=weights, check_values=job.check_values(encoder), quantities={}
    )


def _sample(job: EncoderRun, encoder: Encoder, split: Split, prior: StageRecord) -> Sample:
    """Describe a split with an encoder's features. Those of a frozen `prior` are cached."""
    if encoder.settings.frozen and not encoder.classifier:
        return sample_with_features(job.out, job.dataset, split, prior, job.recipe)
    sample = sample_of(job.dataset, split, job.recipe.seed)
    return replace(sample, features=features_of(encoder, job.augmenter, split))


def head_of(network: Encoder) -> np.ndarray:
    """Return a fine-tuned network's last layer in the form of a probe."""
    weight, bias = network.head.parameters()
    return torch.cat([weight.T, bias[None]]).float().numpy(force=True)


def features_of(
    encoder: Encoder, augmenter: Augmenter, split: Split
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from rows of the split to the features of their clean images."""
    extract = FeatureExtractor(encoder)

    def features(rows: np.ndarray) -> np.ndarray:
        chunks = np.split(rows, range(_IMAGES_AT_ONCE, len(rows), _IMAGES_AT_ONCE))
        batches = (to_device(split.images[chunk], encoder.device) for chunk in chunks)
        parts = [extract(augmenter.clean(batch)).float() for batch in batches]
        return torch.cat(parts).numpy(force=True)

    return features
