"""Finds the images, the split and the classes in the file names of a folder or an archive."""

import dataclasses
import unicodedata
from collections.abc import Callable, Iterable

from circlegan_jax.data.images import is_image_name
from circlegan_jax.support.errors import UserError, listing

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "eval": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
Files = dict[tuple[str, ...], str]  # a path's parts below the current root, to its full name


class MissingSplit(UserError):
    pass


@dataclasses.dataclass(frozen=True)
class Layout:
    names: list[str]  # in the data set's order
    labels: list[int]
    class_names: list[str]
    has_splits: bool
    skipped: list[str]  # visible files that are not part of the data


def is_hidden(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def find_layout(names: Iterable[str], split: str, place: str, read: Callable[[str], bytes]) -> Layout:
    """`names` are relative, with slashes. `read` gives a file's bytes, and `place` names the source in messages."""
    visible: Files = {}
    for name in names:
        if not (parts := _parts(name)) or any(map(is_hidden, parts)):
            continue
        if visible.setdefault(parts, name) != name and is_image_name(name):
            raise UserError(f"{place} holds both {visible[parts]!a} and {name!a}, which are one name. Rename one.")
    files = {parts: name for parts, name in visible.items() if is_image_name(parts[-1])}
    skipped = sorted(name for parts, name in visible.items() if not is_image_name(parts[-1]))
    if not files:
        seen = f" It holds {listing(sorted(visible.values()), 5)}." if visible else ""
        raise UserError(f"There are no images in {place}.{seen}")
    while len(folders := _folders(files)) == 1 and not _loose(files) and folders[0].lower() not in SPLITS:
        files = _inside(files, folders[0])

    if has_splits := _are_splits(files, place):
        chosen = [folder for folder in folders if split_name(folder) == split_name(split)]
        if not chosen:
            raise MissingSplit(f"{place} has no split {split!r}. It has {listing(folders)}.")
        if len(chosen) > 1:
            raise UserError(f"In {place}, {listing(chosen)} all name one split. Join them, or give one as the source.")
        if len(loose := _loose(files)) > 1:  # A single one is a cover picture, and is named as skipped.
            raise UserError(
                f"{place} has split folders ({listing(folders)}), and images in no split ({listing(loose, 5)}). "
                "Move those images into a split or out of the way, or give a split's own folder as the source."
            )
        skipped = sorted([*skipped, *loose])
        files = _inside(files, chosen[0])
        tables = [name for parts, name in visible.items() if parts[-2:] == (chosen[0], "val_annotations.txt")]
        if tables:
            files = _annotated(files, read(tables[0]), tables[0])
        while len(_folders(files)) == 1 and not _loose(files):
            files = _inside(files, _folders(files)[0])
    elif split_name(split) != "train":
        raise MissingSplit(f"{place} has no split {split!r}. It has no splits, so leave that out, or give train.")

    class_names, loose = _folders(files), _loose(files)
    if class_names and loose:
        raise UserError(
            f"{place} has class folders ({listing(class_names, 5)}), and images in no class ({listing(loose, 5)}). "
            "Move those images into a class folder, or out of the way."
        )
    index, order = {name: label for label, name in enumerate(class_names)}, sorted(files)
    return Layout(
        [files[parts] for parts in order], [index.get(parts[0], 0) for parts in order], class_names, has_splits, skipped
    )


def _parts(name: str) -> tuple[str, ...]:
    """macOS decomposes accents and Windows zips use backslashes. Neither may change the order."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _folders(files: Files) -> list[str]:
    return sorted({parts[0] for parts in files if len(parts) > 1})


def _loose(files: Files) -> list[str]:
    return sorted(parts[0] for parts in files if len(parts) == 1)


def _inside(files: Files, folder: str) -> Files:
    return {parts[1:]: name for parts, name in files.items() if parts[0] == folder and len(parts) > 1}


def split_name(name: str) -> str:
    return SPLITS.get(name.lower(), name.lower())


def _are_splits(files: Files, place: str) -> bool:
    """Beside `bus` and `car`, `train` is a class. Beside `test` and `extra`, with classes inside, it is a split."""
    folders = _folders(files)
    named = [folder for folder in folders if folder.lower() in SPLITS]
    others = [folder for folder in folders if folder not in named]
    if not named or not others:
        return bool(named)
    inner = set(_folders(_inside(files, named[0])))
    if len(named) > 1 and any(len(_folders(_inside(files, folder))) > 1 for folder in named):
        return True
    if len(named) == 1 and (len(inner) < 2 or not any(inner & set(_folders(_inside(files, one))) for one in others)):
        return False
    raise UserError(
        f"The folders in {place} ({listing(folders)}) could be splits or classes. "
        f"For a split, give its own folder as the source. For classes, rename {listing(named)}."
    )


def _annotated(files: Files, table: bytes, table_name: str) -> Files:
    """Tiny ImageNet keeps its validation images in one folder, and their classes in a table."""
    rows = [line.split() for line in table.decode("utf-8-sig", "replace").splitlines()]
    classes = {row[0]: row[1] for row in rows if len(row) > 1}
    if missing := [parts[-1] for parts in files if parts[-1] not in classes]:
        raise UserError(f"{table_name} gives no class for {listing(sorted(missing), 5)}.")
    return {(classes[parts[-1]], parts[-1]): name for parts, name in files.items()}
