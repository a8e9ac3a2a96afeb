"""How unlike the fitted images an image is. `pacssl monitor` compares new ones by this."""

import numpy as np

_MOST_FITTED, _MOST_VALUES, _AT_ONCE = 4096, 2**21, 1024


def reference(features: np.ndarray) -> np.ndarray:
    """An evenly spaced sample of the fitted images' features, of unit length."""
    most = min(_MOST_FITTED, max(_MOST_VALUES // features.shape[1], 256))
    return _unit(features[:: -(-len(features) // most)]).astype(np.float16)


def nearest_distances(features: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Each row's cosine distance to the nearest row of a `reference`."""
    columns, parts = fitted.astype(np.float32).T, range(_AT_ONCE, len(features), _AT_ONCE)
    return 1 - np.concatenate(
        [(_unit(part) @ columns).max(1) for part in np.split(features, parts)]
    )


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
