"""Finds the images, the split and the classes in the file names of a folder or an archive."""

import dataclasses
from collections.abc import Iterable

from circlegan_jax.data.classes import chosen_classes, in_order
from circlegan_jax.data.layouts import masks, shards, splits, table_labels, trees
from circlegan_jax.data.layouts.matching import Images
from circlegan_jax.data.layouts.table_labels import Reader, TableLabels
from circlegan_jax.data.layouts.trees import Files
from circlegan_jax.data.pixels.images import is_image_name
from circlegan_jax.data.reading import Reading
from circlegan_jax.support.errors import UserError, listing


@dataclasses.dataclass(frozen=True)
class Layout:
    names: list[str]  # in the data set's order
    labels: list[int]
    class_names: list[str]
    has_splits: bool
    labelled_by: str = ""
    notes: tuple[str, ...] = ()  # on all that is not read
    every_split: tuple[str, ...] = ()  # the images of this split and of the others


@dataclasses.dataclass(frozen=True)
class _Labels:
    of_images: dict[str, str]  # by full name; empty for no classes
    origin: str = ""
    notes: tuple[str, ...] = ()


def visible_files(names: Iterable[str], place: str) -> tuple[Files, Files]:
    """The images, and the other files. `names` are relative, with slashes."""
    images: Files = {}
    others: Files = {}
    for name in names:
        if not (parts := trees.parts_of(name)) or any(map(trees.is_hidden, parts)):
            continue
        if not is_image_name(parts[-1]):
            others[parts] = name
        elif images.setdefault(parts, name) != name:
            raise UserError(f"{place} holds both {images[parts]!a} and {name!a}, which are one name. Rename one.")
    if not images:
        seen = f" It holds {listing(sorted(others.values()), 5)}." if others else ""
        raise UserError(f"There are no images in {place}.{seen}")
    return images, others


def find_layout(names: Iterable[str], reading: Reading, place: str, read: Reader) -> Layout:
    """`read` gives files' bytes, and `place` names the source in messages."""
    everything, others = visible_files(names, place)
    notes = _counted(
        "Masks, which are not trained on", map(everything.pop, masks.find_masks(everything, reading, place))
    )
    split = splits.select(everything, reading, place)
    images = Images(everything, trees.unwrapped(split[0] if split else everything))
    labels, table = _find_labels(images, others, reading, place, read)
    has_splits = bool(split or (table and table.has_splits))
    if not has_splits and splits.split_name(reading.split) != "train":
        raise splits.MissingSplit(
            f"{place} has no split {reading.split!r}. It has no splits, so leave that out, or give train."
        )
    unread = (name for parts, name in others.items() if not (table and parts[-1] == table.table))
    notes += (*(split[1] if split else ()), *labels.notes, *_counted("Other files, which are skipped", unread))

    class_names = in_order(set(labels.of_images.values()))
    if reading.classes:
        class_names = [class_names[label] for label in chosen_classes(reading.classes, class_names)]
    index = {name: label for label, name in enumerate(class_names)}
    found = [images.chosen[parts] for parts in sorted(images.chosen)]
    if class_names:
        found = [name for name in found if labels.of_images.get(name) in index]
        found.sort(key=lambda name: index[labels.of_images[name]])
    numbers = [index[labels.of_images[name]] if class_names else 0 for name in found]
    return Layout(found, numbers, class_names, has_splits, labels.origin, notes, tuple(everything.values()))


def _counted(what: str, names: Iterable[str]) -> tuple[str, ...]:
    found = sorted(names)
    return (f"{what} ({len(found):,}): {listing(found, 3)}.",) if found else ()


def _find_labels(
    images: Images, others: Files, reading: Reading, place: str, read: Reader
) -> tuple[_Labels, TableLabels | None]:
    if reading.by_folders:
        return _by_named_folders(images, reading, place), None
    if reading.table:
        named = table_labels.named_table(images, others, reading, place, read)
        return _by_table(named, images), named
    files = images.chosen
    are_classes = bool(trees.folders(files)) and not trees.loose(files) and shards.are_shards(files) is False
    try:
        table = table_labels.found_table(images, others, reading, place, read)
    except UserError:
        if reading.label_column or not (are_classes or reading.labels == "none"):
            raise
        table = None  # It is then named among the files that are skipped.
    if reading.labels == "none":
        return _without_labels(images, table)
    if not table:
        return _by_top_folders(files, place), None
    if reading.label_column or table.table == "dataset.json":
        return _by_table(table, images), table
    if are_classes:
        if table_labels.groups_alike(table.labels, (by_folders := _by_top_folders(files, place)).of_images):
            return (by_folders, None) if not table.has_splits else (_by_table(table, images), table)
        raise UserError(
            f"The folders of {place} and its {table.table} give different classes. "
            f"Choose with data.labels=depth:1 or data.labels={table.table}."
        )
    if 2 * len(table.labels) < len(files) and not table.has_splits:
        raise UserError(
            f"{table.table} labels only {len(table.labels):,} of the {len(files):,} images in {place}. "
            f"To train on those, set data.labels={table.table}. To train on all, set data.labels=none."
        )
    return _by_table(table, images), table


def _without_labels(images: Images, table: TableLabels | None) -> tuple[_Labels, TableLabels | None]:
    """A table's splits still hold."""
    if not (table and table.has_splits):
        return _Labels({}), None
    notes = _by_table(table, images).notes
    for parts in [parts for parts, name in images.chosen.items() if name not in table.labels]:
        del images.chosen[parts]
    return _Labels({}, "", notes), table


def _by_table(table: TableLabels, images: Images) -> _Labels:
    if not table.labels:
        return _Labels({})
    lacking = "no row of this split" if table.has_splits else "no label"
    notes = _counted(f"Images with {lacking} in {table.table}, left out", images.chosen_names - set(table.labels))
    return _Labels(
        table.labels, table.origin, notes + _counted(f"Rows of {table.table} with no image", table.unmatched)
    )


def _by_top_folders(files: Files, place: str) -> _Labels:
    names, loose = trees.folders(files), trees.loose(files)
    if not names:
        return _Labels({})
    if loose:
        raise UserError(
            f"{place} has class folders ({listing(names, 5)}), and images in no class ({listing(loose, 5)}). "
            "Move those images into a class folder or out of the way, or set data.labels=none."
        )
    if (sharded := shards.are_shards(files)) is None:
        raise UserError(
            f"The folders in {place} ({listing(names, 3)}) could be classes, or only parts of one set. "
            "For classes, set data.labels=depth:1. For none, set data.labels=none."
        )
    children = trees.subfolders(files)
    nested = [name for name in names if len(children.get((name,), ())) > 1]
    if sharded and nested:
        raise UserError(
            f"The folders in {place} ({listing(names, 3)}) are parts of one set, and hold other folders. "
            "If those are classes, set data.labels=depth:2. If not, set data.labels=none."
        )
    if sharded:
        note = f"The folders ({listing(names, 3)}) are parts of one set. data.labels=depth:1 makes them classes."
        return _Labels({}, "", (note,))
    hint = "the top folders (data.labels=depth:2 or leaves takes those within them)" if nested else "the folders"
    return _Labels({name: parts[0] for parts, name in files.items()}, hint)


def _by_named_folders(images: Images, reading: Reading, place: str) -> _Labels:
    """Depth counts from below the split and any wrapping folder, or where none is that deep, from the source."""
    files, depth = images.chosen, reading.depth
    if all(len(parts) <= (depth or 1) for parts in files):
        files = {parts: name for parts, name in images.everything.items() if name in images.chosen_names}
    if shallow := sorted(name for parts, name in files.items() if len(parts) <= (depth or 1)):
        raise UserError(
            f"With data.labels={reading.labels}, {len(shallow):,} images of {place} are in no class's folder: "
            f"{listing(shallow, 3)}. Move them, or set data.labels otherwise."
        )
    labels = {name: parts[depth - 1 if depth else -2] for parts, name in files.items()}
    return _Labels(labels, f"the folders at depth {depth}" if depth else "the innermost folders")
