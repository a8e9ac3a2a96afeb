"""Find out how an encoder takes its images, before any image is read or stored."""

from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.models.hub import fetch_preprocessing
from pacssl.utils.plugins import seed_globally


def preprocessing_of(settings: EncoderSettings) -> Preprocessing:
    """Return an encoder's preprocessing, with the changes that its settings make.

    This also downloads a published model's weights, for compute nodes that have no network. It
    builds the model, which takes slow imports, only if the model's files do not tell.
    """
    if not settings.published:
        return Preprocessing.model_validate(settings.preprocessing)
    if preprocessing := fetch_preprocessing(settings):
        return preprocessing
    from pacssl.models.encoder import build_backbone

    with seed_globally(0):
        return build_backbone(settings).preprocessing
