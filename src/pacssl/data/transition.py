"""Older entry points, for callers that have yet to use `pipeline`."""

from types import SimpleNamespace
from typing import Any

from pacssl.data.groups import assign_groups
from pacssl.data.image_table import ImageTable
from pacssl.data.pipeline import decode_new_images, split_table
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.splits import population_of


def group_names(names: Any, columns: Any, settings: Any) -> Any:
    return assign_groups(ImageTable(names=names, columns=columns), settings).groups


class Rows(ImageTable):
    def __init__(self, **fields: Any) -> None:
        names = {"given": "given_splits", "look_is": "look_kind", "are_files": "names_are_paths"}
        renamed = {new: fields.pop(old) for old, new in names.items() if old in fields}
        super().__init__(**fields | renamed)

    @property
    def keys(self) -> Any:
        from pacssl.data.groups import assign_units

        return assign_units(self).unit_keys


def divide(rows: Any, settings: Any) -> Any:
    table = split_table(rows, settings)
    cut = SimpleNamespace(
        order=table.order,
        groups=table.ordered_units,
        faults=table.leaked[table.order],
        sizes=table.sizes,
        prior=table.rows_of("prior"),
    )
    return SimpleNamespace(cut=cut, population=population_of(table, settings), check=lambda _: None)


def split_rows(digests: Any, settings: Any, *, groups: Any, labels: Any, looks: Any) -> Any:
    names = [f"row {row}" for row in range(len(digests))]
    more = {} if labels is None else {"labels": labels}
    rows = Rows(
        names=names, digests=digests, groups=groups, looks=looks, look_is="embedding", **more
    )
    division = divide(rows, settings)
    return division.cut, division.population


def new_units(settings: Any, decoding: Any) -> Any:
    table, pixels = decode_new_images(read_images(list_files(settings)), settings, decoding)
    return list(table.names), pixels, table.label_names(), table.units, table.labels_from
