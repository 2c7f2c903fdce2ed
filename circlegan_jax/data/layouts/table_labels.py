"""Labels a source's images from a table: the one that the user names, or one that lies beside them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from circlegan_jax.data.layouts import splits, tables, trees
from circlegan_jax.data.layouts.columns import Table, several_labels
from circlegan_jax.data.layouts.matching import Images
from circlegan_jax.data.layouts.trees import Files, Parts
from circlegan_jax.data.reading import Reading
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, listing

MOST_TRIED = 16
Reader = Callable[[Iterable[str]], Iterator[tuple[str, bytes]]]  # the named files, in any order


@dataclasses.dataclass(frozen=True)
class TableLabels:
    table: str
    labels: dict[str, str]  # by an image's full name; empty if the table says that there are none
    origin: str
    unmatched: list[str]  # the rows with no image
    has_splits: bool = False


def groups_alike(one: dict[str, str], other: dict[str, str]) -> bool:
    """Whether two labellings make the same classes, under whatever names, of the images that they share."""
    pairs = {(label, other[name]) for name, label in one.items() if name in other}
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def named_table(images: Images, others: Files, reading: Reading, place: str, read: Reader) -> TableLabels:
    """That of `reading.table`. `others` has the source's files that are not images."""
    wanted = trees.parts_of(reading.table)
    parts: Parts
    if (path := files.resolve(reading.table)).is_file():
        parts, content = (path.name,), path.read_bytes()
    elif inner := sorted((parts for parts in others if wanted and parts[-len(wanted) :] == wanted), key=len):
        parts = (_beside(images, dict.fromkeys(inner, "")) or inner)[
            0
        ]  # Each split may have its own table of that name.
        content = next(read([others[parts]]))[1]
    else:
        raise UserError(
            f"data.labels must be none, depth:N, leaves, or a table. "
            f"There is no file {reading.table}, here or in {place}."
        )
    if found := _labels_from(parts, content, images, reading):
        return found
    kind = UserError if splits.split_name(reading.split) == "train" else splits.MissingSplit
    raise kind(
        f"{parts[-1]} gives no image of the {reading.split} split a label. It needs a column of file names, such as "
        f"{next(iter(images.chosen))[-1]}, and one of labels, which data.label_column can name."
    )


def found_table(images: Images, others: Files, reading: Reading, place: str, read: Reader) -> TableLabels | None:
    """The one table in the source that labels these images, if there is one."""
    usual = {parts: name for parts, name in others.items() if tables.may_hold_labels(parts[-1])}
    tried = [parts for parts in _beside(images, usual) if "submission" not in parts[-1].lower()][:MOST_TRIED]
    contents = dict(read([others[parts] for parts in tried])) if tried else {}
    found = [one for parts in tried if (one := _labels_from(parts, contents[others[parts]], images, reading))]
    if reading.label_column and not found and splits.split_name(reading.split) == "train":
        raise UserError(
            f"No table in {place} has both its images' names and a column {reading.label_column!r}. "
            "Mend data.label_column, or give the table as data.labels."
        )
    if any(
        one.labels.keys() != found[0].labels.keys() or not groups_alike(one.labels, found[0].labels) for one in found
    ):
        raise UserError(f"Each of {listing(one.table for one in found)} labels these images. Choose with data.labels.")
    return found[0] if found else None


def _beside(images: Images, candidates: Files) -> list[Parts]:
    """Those that lie above all of this split's images or apart from any, and that name no other split."""
    if not candidates:
        return []
    with_images = {parts[:-1] for parts in images.everything}
    ours = [parts[:-1] for parts, name in images.everything.items() if name in images.chosen_names]
    first, last = min(ours), max(ours)
    root = next(first[:depth] for depth in range(len(first), -1, -1) if first[:depth] == last[:depth])
    taken = {folder[:depth] for folder in with_images for depth in range(len(folder) + 1)}
    near = (parts for parts in candidates if parts[:-1] == root[: len(parts) - 1] or parts[:-1] not in taken)
    return sorted(near, key=lambda parts: (parts[:-1] not in taken, len(parts), parts))


def _labels_from(parts: Parts, content: bytes, images: Images, reading: Reading) -> TableLabels | None:
    name, wanted = parts[-1], splits.split_name(reading.split)
    named_split = splits.split_in(trees.stem(name))[0]
    if named_split not in ("", wanted) and not reading.table:
        return None
    table = Table.of(name, tables.read_rows(name, content), reading.label_column)
    if name == tables.STYLEGAN and table.header == ["file", "label"] and not table.rows:
        return TableLabels(name, {}, name, [])
    if reading.label_column and not reading.table and not table.has_column(reading.label_column):
        return None
    in_split = table.in_split(reading.split)
    table, has_splits = in_split or table, bool(in_split) or named_split == wanted
    below = (image for path, image in images.everything.items() if path[: len(parts) - 1] == parts[:-1])
    is_ours = has_splits or wanted == "train" or (len(parts) > 1 and images.chosen_names.issuperset(below))
    for column in table.file_columns(asked_for=bool(reading.table)):
        cells = table.column(column)
        matched = images.find(cells, name, parts[:-1], is_ours)
        if not images.chosen_names.isdisjoint(matched):
            break
    else:
        return None
    if not (found := table.labels(column, reading.label_column)):
        return None
    labels: dict[str, str] = {}
    for image, label in zip(matched, found[0], strict=True):
        if image and label and image in images.chosen_names and labels.setdefault(image, label) != label:
            raise several_labels(name, image, f"{labels[image]}, {label}")
    unmatched = [cell for cell, image in zip(cells, matched, strict=True) if cell and not image]
    return TableLabels(name, labels, f"{name}, {found[1]}", unmatched, has_splits) if labels else None
