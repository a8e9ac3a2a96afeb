"""A progress bar with the time remaining, shown on terminals only."""

from tqdm import tqdm


def progress(label: str, total: int, done: int = 0) -> tqdm:
    return tqdm(desc=label, total=total, initial=done, disable=None, leave=False, mininterval=1)
