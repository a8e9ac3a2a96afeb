"""How many images the pilot reads. Planning needs these without PyTorch."""

PROBE_IMAGES, MAP_IMAGES, TRIAL_UNITS, PIVOT_UNITS = 100_000, 20_000, 3_000, 1_000
# A posterior's terms are single, and a fixed network's average this many passes by default.
REPEATS = (1, 4)


def pilot_images(count: int, labelled: bool) -> tuple[int, int]:
    """The views and the clean images that it takes from a prior split of so many."""
    trial = min(count // 4 if labelled else count, TRIAL_UNITS)
    centres = sum(2 * repeats * min(trial, TRIAL_UNITS // repeats) for repeats in REPEATS)
    views, fitting = centres + 2 * min(trial, PIVOT_UNITS), count - trial
    if not labelled:
        return views, 0
    return views + min(fitting, MAP_IMAGES) + trial, min(fitting, PROBE_IMAGES) + trial
