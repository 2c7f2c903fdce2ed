"""How the first release read a folder. Its runs resume on the very rows, and in the very order, that they had."""

from collections.abc import Iterable

from circlegan_jax.data.layouts import trees
from circlegan_jax.data.layouts.layout import Layout, visible_files
from circlegan_jax.data.layouts.splits import SPLITS, MissingSplit
from circlegan_jax.data.layouts.table_labels import Reader


def find_first_layout(names: Iterable[str], split: str, place: str, read: Reader) -> Layout:
    files, others = visible_files(names, place)
    files = trees.unwrapped(files, stop_at=lambda name: name.lower() in SPLITS)
    folders, wanted = trees.folders(files), SPLITS.get(split.lower(), split.lower())
    named = [folder for folder in folders if folder.lower() in SPLITS]
    has_splits = len(named) > 1 or len(named) == len(folders) == 1  # That release refused the doubtful cases.
    chosen = [folder for folder in folders if SPLITS.get(folder.lower(), folder.lower()) == wanted]
    if not (chosen if has_splits else wanted == "train"):
        raise MissingSplit(f"{place} has no split {split!r}.")
    if has_splits:
        files = trees.inside(files, chosen[0])
        if tables := [name for parts, name in others.items() if parts[-2:] == (chosen[0], "val_annotations.txt")]:
            rows = [line.split() for line in next(read(tables[:1]))[1].decode("utf-8-sig", "replace").splitlines()]
            classes = {row[0]: row[1] for row in rows if len(row) > 1}
            files = {(classes.get(parts[-1], ""), parts[-1]): name for parts, name in files.items()}
        files = trees.unwrapped(files)
    index, order = {name: label for label, name in enumerate(trees.folders(files))}, sorted(files)
    labels = [index.get(parts[0], 0) for parts in order]
    return Layout([files[parts] for parts in order], labels, list(index), has_splits, "the folders" if index else "")
