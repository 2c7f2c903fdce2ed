"""Finds the segmentation masks that lie beside a set's images."""

import re

from circlegan_jax.data.layouts import splits, trees
from circlegan_jax.data.layouts.trees import Files, Parts
from circlegan_jax.data.reading import Reading
from circlegan_jax.support.errors import UserError

_MASK = r"masks?|segs?|segmentations?|annotations?|annot|labels?|gt|ground ?truths?|trimaps?|mattes?"
_PICTURE = r"(?:jpeg)?images?|imgs?|rgb|frames|photos|pictures|inputs?|originals?|raw|scans|sat|left img"
_MASK_WORD, _PICTURE_WORD = (re.compile(rf"(?:\b|(?<=train|test.)|(?<=val))(?:{kind})\b") for kind in (_MASK, _PICTURE))
_MASK_FILE = re.compile(rf"(?i)^(?:{_MASK})[_ -]|[_ .-](?:{_MASK})(?:[_ -]\d+)?(?=\.\w+$)")
_PICTURE_FILE = re.compile(rf"(?i)^(?:{_PICTURE})[_ -]|[_ .-](?:{_PICTURE})(?=\.\w+$)")


def find_masks(files: Files, reading: Reading, place: str) -> list[Parts]:
    folders = _mask_folders(files, reading, place)
    by_folder = {
        folder for folder in {parts[:-1] for parts in files} if any(folder[: len(one)] == one for one in folders)
    }
    return sorted({parts for parts in files if parts[:-1] in by_folder} | _mask_files(files))


def _mask_folders(files: Files, reading: Reading, place: str) -> list[Parts]:
    """`masks` beside `images`, or `train_masks` beside `train`. Beside `no_mask` or `helmet`, `mask` is a class."""
    found = []
    for parent, names in trees.subfolders(files).items():
        spelt = {name: " ".join(trees.words(name)) for name in sorted(names)}
        suspects = [name for name in spelt if _MASK_WORD.search(spelt[name])]
        others = [name for name in spelt if name not in suspects] if suspects else []
        for name in suspects:
            rest = _MASK_WORD.sub("", spelt[name]).strip()
            plain = (
                _PICTURE_WORD.search(spelt[other]) or (splits.split_folders([other]) and rest in ("", spelt[other]))
                for other in others
            )
            if any(plain) and not {"with", "without", "no", "non"} & set(rest.split()):
                found.append((*parent, name))
            elif not (reading.by_folders or reading.classes) and (twin := _twin(files, parent, name, others)):
                raise UserError(
                    f"In {place}, {name} could hold the masks of {twin}, or be a class, since their files have the "
                    f"same names. For masks, give the folder {twin} as data.source. "
                    "For a class, set data.labels=depth:1."
                )
    return found


def _twin(files: Files, parent: Parts, name: str, others: list[str]) -> str:
    stems: dict[str, set[str]] = {one: set() for one in (name, *others)}
    for parts in files if others else ():
        if parts[: len(parent)] == parent and parts[len(parent)] in stems:
            stems[parts[len(parent)]].add(trees.stem(parts[-1]))
    return next((other for other in others if stems[other] == stems[name]), "")


def _mask_files(files: Files) -> set[Parts]:
    """`7_mask.png` beside `7.jpg` or `7_image.jpg`."""
    suspects = {parts for parts in files if _MASK_FILE.search(parts[-1])}
    if not suspects:
        return suspects
    owners = {
        (*parts[:-1], trees.stem(name))
        for parts in files.keys() - suspects
        for name in (parts[-1], _PICTURE_FILE.sub("", parts[-1]))
    }
    return {parts for parts in suspects if (*parts[:-1], trees.stem(_MASK_FILE.sub("", parts[-1]))) in owners}
