"""The rules that a run needs, and the settings that each of their jobs takes."""

from functools import cache
from pathlib import Path

from pacssl.bounds.published import epsilons
from pacssl.config.recipe import PriorRecipe, loss_of
from pacssl.config.study_settings import StudySettings
from pacssl.evaluation.sample import PILOT_REPEATS
from pacssl.store.fingerprints import custom_parts, fingerprint_custom_code
from pacssl.study.runs import Run
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest, file_digest


def settings_by_rule(run: Run, study: StudySettings) -> dict[str, Record]:
    """Return the rules that a run needs, in order, each with the settings that its function takes.

    A job's settings are part of its key, so it gets none that it does not use.
    """
    data, measure, frozen = run.data, study.measure, run.recipe.encoder.frozen
    recipe = run.recipe.model_dump(mode="json")
    prior_recipe = {key: recipe[key] for key in PriorRecipe.model_fields}
    has_posterior = not (frozen or run.recipe.finetune)
    # This raises an error now if a user's module cannot be found.
    fingerprint_custom_code(custom_parts(recipe).values())
    passes = {"passes": measure.fixed_passes, "test_passes": measure.test_passes}
    prior = {"recipe": prior_recipe, "weights_checksum": weights_checksum(run)}

    rules: dict[str, Record] = {
        "data": {"data": data.identity, "source_checksum": data.survey.checksum}
    }
    if frozen:
        source_checksum = digest([data.survey.checksum, data.settings.unseen])
        rules["encode"] = prior | {"source_checksum": source_checksum}
    else:
        rules["prior"] = prior
    if has_posterior:
        rules["posterior"] = {"recipe": recipe}
        if data.survey.classes:
            rules["probe"] = {"recipe": recipe, "probe": study.probe.model_dump()}
    if not run.in_tables:  # the sweep shows only the probe
        return rules

    # It is a setting so that withdrawing it checks the user's code again.
    unseen = {"unseen": True} if data.settings.unseen and custom_parts(recipe) else {}
    if run.recipe.finetune:
        rules["finetune"] = rules["validation"] = {"recipe": recipe}
        rules["winner"] = {"recipe": recipe, **unseen}
    elif run.classifier_alone:
        rules["classifier"] = rules["score"] = {"recipe": prior_recipe}
    else:
        # The numbers of averaged passes that the pilot tunes the bounds for. A frozen encoder has
        # no posterior, whose passes are not averaged, so it needs only one such number.
        repeats = [measure.fixed_passes] if frozen else list(PILOT_REPEATS)
        rules["pilot"] = {"recipe": prior_recipe, "repeats": repeats}
        rules["holdout"] = {"recipe": prior_recipe, **passes, **unseen}
    if has_posterior:
        rules["drawn"] = {"recipe": recipe, **passes}
    if has_posterior and measure.passes:
        rules["measure"] = {
            "recipe": recipe,
            "passes": measure.passes,
            "test_passes": measure.test_passes,
            "units_per_draw": measure.units_per_draw,
            "epsilons": epsilons(loss_of(run.recipe), study.certificate.delta),
        }
    if "probe" in rules:
        rules["sigma"] = {"recipe": recipe, "sigma": study.sigma.model_dump()}
    rules["certificate"] = {
        "recipe": recipe,
        "certificate": study.certificate.without_bounds(),
        "candidates": run.candidates,
        "set_by_classes": run.set_by_classes,
    }
    if "measure" in rules and (bounds := study.certificate.bounds):
        rules["own_bounds"] = {"recipe": recipe, "bounds": bounds, "delta": study.certificate.delta}
    return rules


def search_settings(runs: list[Run], one_prior: bool) -> Record:
    """Return the settings of a search, which goes by the top-1 error where a full search would."""
    first = runs[0]
    # The probe reads the prior's mean, so it cannot tell posteriors of one prior apart.
    by_probe = not one_prior and (first.searches_loss or first.recipe.encoder.pretrained)
    return {
        "recipes": {run.name: run.recipe.model_dump(mode="json") for run in runs},
        "by_error": bool(first.data.survey.classes and (first.recipe.finetune or by_probe)),
        "weights_checksums": list(dict.fromkeys(map(weights_checksum, runs))),
    }


def weights_checksum(run: Run) -> str:
    """Return the checksum of the local file or folder of weights that a run starts from, if any."""
    encoder = run.recipe.encoder
    if encoder.weights:
        if not (path := Path(encoder.weights)).is_file():
            raise InputError(f"encoder.weights: {encoder.weights} is not a file.")
        return _cached_file_digest(path.resolve(), path.stat().st_mtime_ns)
    if encoder.published and (folder := Path(encoder.name)).is_dir():
        files = sorted(file.resolve() for file in folder.iterdir() if file.is_file())
        return digest([_cached_file_digest(file, file.stat().st_mtime_ns) for file in files])
    return ""


@cache
def _cached_file_digest(path: Path, modified: int) -> str:
    return file_digest(path)
