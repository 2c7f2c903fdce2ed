"""Tells split folders from class folders, and picks one split."""

import collections
import re

from circlegan_jax.data.layouts import trees
from circlegan_jax.data.layouts.trees import Files
from circlegan_jax.data.reading import Reading
from circlegan_jax.support.errors import UserError, listing

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "dev", "eval", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORDS = SPLITS | {"evaluation": "validation", "holdout": "holdout"} | dict.fromkeys(("pred", "prediction"), "pred")
_FILLER = re.compile(r"(?:sets?|data(?:set)?|images?|imgs?|pics|photos|split|folder|files|dir|v?\d+|v)$")


class MissingSplit(UserError):
    pass


def split_in(name: str) -> tuple[str, tuple[str, ...]]:
    """The one split that a name speaks of, or "", and the name's other words that mean something."""
    bare = [word for word in (_FILLER.sub("", word) for word in trees.words(name)) if word]
    found = {_WORDS[word] for word in bare if word in _WORDS}
    return found.pop() if len(found) == 1 else "", tuple(word for word in bare if word not in _WORDS)


def split_name(name: str) -> str:
    return split_in(name)[0] or name.lower()


def split_folders(names: list[str]) -> list[str]:
    """`train_set` is a split. So is `seg_train`, beside `seg_test`. `train station` is not."""
    found = {name: split_in(name) for name in names}
    splits_with: dict[tuple[str, ...], set[str]] = collections.defaultdict(set)
    for split, rest in found.values():
        splits_with[rest] |= {split} - {""}
    return [name for name, (split, rest) in found.items() if split and (not rest or len(splits_with[rest]) > 1)]


def select(files: Files, reading: Reading, place: str) -> tuple[Files, list[str]] | None:
    """The files of the wanted split, with a note on the rest. None if no folders are splits."""
    files = trees.unwrapped(files, stop_at=lambda name: name.lower() in SPLITS)
    children = trees.subfolders(files)
    if not _are_splits(children, reading, place):
        return _select_in_classes(files, children, reading, place)
    names = sorted(children[()])
    chosen = _chosen(names, reading.split, place)
    if len(loose := trees.loose(files)) > 1:  # A single one is a cover picture.
        raise UserError(
            f"{place} has split folders ({listing(names)}), and images in no split ({listing(loose, 5)}). "
            "Move those images into a split or out of the way, or give a split's own folder as the source."
        )
    others = [name for name in (*names, *loose) if name != chosen]
    return trees.inside(files, chosen), [f"The split is {chosen}. Not read: {listing(others)}."] if others else []


def _chosen(names: list[str], split: str, place: str) -> str:
    alike = [name for name in split_folders(names) if split_name(name) == split_name(split)]
    chosen = [split] if split in names and split not in SPLITS else alike
    if not chosen:
        raise MissingSplit(f"{place} has no split {split!r}. It has {listing(names)}. Choose one with data.split.")
    if len(chosen) > 1:
        raise UserError(f"In {place}, {listing(chosen)} all name one split. Join them, or choose one with data.split.")
    return chosen[0]


def _are_splits(children: dict[trees.Parts, set[str]], reading: Reading, place: str) -> bool:
    """Beside `bus` and `car`, `train` is a class. Beside `test` and `extra`, with classes inside, it is a split."""

    def classes_in(*folder: str) -> set[str]:
        inner = children.get(folder, set())
        return classes_in(*folder, *inner) if len(inner) == 1 else inner

    names = sorted(children.get((), ()))
    named = split_folders(names)
    others = [name for name in names if name not in named]
    if not named or not others:
        return bool(named)
    if len(named) > 1 and any(map(classes_in, named)):
        return True
    inner, beside = classes_in(named[0]), set().union(*map(classes_in, others))
    if reading.depth == 1 or (len(named) == 1 and (not inner or (beside and not inner & beside))):
        return False
    raise UserError(
        f"The folders in {place} ({listing(names)}) could be splits or classes. "
        "For a split, give its own folder as data.source. For classes, set data.labels=depth:1."
    )


def _select_in_classes(
    files: Files, children: dict[trees.Parts, set[str]], reading: Reading, place: str
) -> tuple[Files, list[str]] | None:
    """For cat/train, cat/test, dog/train and dog/test."""
    inner = {name: sorted(children.get((name,), ())) for name in sorted(children.get((), ()))}
    split = {name: split_folders(names) for name, names in inner.items()}
    if not any(len({split_name(one) for one in names}) > 1 for names in split.values()):
        return None
    if whole := [parts for parts in files if len(parts) < 3 or not split[parts[0]]]:
        raise UserError(
            f"Some folders in {place} hold splits, but {'/'.join(whole[0])} is in none. "
            "Move such images into a split or out of the way, or give one folder as data.source."
        )
    chosen = {name: _chosen(names, reading.split, f"{place}/{name}") for name, names in inner.items()}
    others = sorted({one for name, names in inner.items() for one in names if one != chosen[name]})
    kept = {(parts[0], *parts[2:]): name for parts, name in files.items() if parts[1] == chosen[parts[0]]}
    return kept, [f"Each folder holds its own splits. Not read: {listing(others)}."]
