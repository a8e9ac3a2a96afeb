"""Helpers that save, read and edit the JSON records of certificates."""

import json
from copy import deepcopy
from dataclasses import asdict, fields
from pathlib import Path

import pytest
from scipy.stats import beta

from pacssl.certificates.certificate import Certificate, recompute
from pacssl.certificates.reading import by_quantity

ROOT = Path(__file__).parents[2]
FIRST, SECOND = (ROOT / "tests" / "fixtures" / name for name in ("release-1", "version-2"))
THIRD = ROOT / "tests" / "fixtures" / "version-3-records"


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_bytes())


def recomputed(record):
    """Return the record with the bound, ledger and words that its statistics give."""
    stored = Certificate(**{field.name: record[field.name] for field in fields(Certificate)})
    with_bound = recompute(stored, stored.evidence)
    return record | asdict(recompute(with_bound, stored.evidence))


def stored(certificate):
    return json.loads(json.dumps(asdict(certificate))) | {"format": "pacssl.certificate"}


def saved(certificates, folder):
    for name, certificate in by_quantity(certificates).items():
        certificate.save(folder / f"{name}.json")
    return str(folder)


def exact(errors, delta=0.04):
    """Clopper and Pearson's bound for this boolean array."""
    return pytest.approx(beta.isf(delta, errors.sum() + 1, (~errors).sum()))


def places(node, path=()):
    """Yield the path and the value of every leaf and every container."""
    if not isinstance(node, list | dict):
        return
    for key, child in enumerate(node) if isinstance(node, list) else node.items():
        yield (*path, key), child
        yield from places(child, (*path, key))


def edited(record, path, value):
    """Return a copy with `value` at `path`. The value `...` deletes the entry."""
    node = record = deepcopy(record)
    for key in path[:-1]:
        node = node[key]
    if value is ...:
        del node[path[-1]]
    else:
        node[path[-1]] = value
    return record


def changed(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 0.9 * value or 0.5 if isinstance(value, float) else 3 * value or 1
    return f"{value}s" if isinstance(value, str) else 1
