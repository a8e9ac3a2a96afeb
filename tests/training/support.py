"""Train the tiny encoder as the two training stages do."""

from core_support import augmenter_for, gaussian_for, tiny_dataset

from pacssl.stages.training import fit_posterior, fit_prior

DATA = tiny_dataset()


def trained_prior(recipe, checkpoint=None, precision="float32", model=None):
    """Return the model and its curve."""
    model = model or gaussian_for(recipe, precision, sigma=recipe.prior.sigma)
    return model, fit_prior(recipe, model, augmenter_for(recipe), DATA.prior, checkpoint)


def trained_posterior(recipe, checkpoint=None, precision="float32", data=DATA, on_epoch=None):
    """Return the model and its curve."""
    model = gaussian_for(recipe, precision)
    return model, fit_posterior(recipe, model, augmenter_for(recipe), data, checkpoint, on_epoch)
