"""Class names as users type them and as figures show them."""

import functools
import numbers
import pathlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from circlegan_jax.support.errors import UserError, listing, suggestion

ASSETS = pathlib.Path(__file__).parent / "assets"
Classes = str | int | Iterable[str | int] | None


@functools.cache
def _imagenet_names() -> dict[str, list[str]]:
    rows = (line.split("\t") for line in (ASSETS / "imagenet_classes.tsv").read_text("utf-8").splitlines())
    return {wordnet_id: names.split(", ") for wordnet_id, names in rows}


def readable(name: str) -> str:
    """`goldfish` for `n01443537`. Other names are unchanged."""
    return _imagenet_names().get(name, [name])[0]


def folder_name(name: str) -> str:
    """A class name as one visible folder on any system. Percent escapes keep different names different."""
    unsafe = r'[\x00-\x1f/\\:*?"<>|%]|^[.]|[. ]$'
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", name) or "%"


def in_order(names: Iterable[str]) -> list[str]:
    """By code points, except that numbers count by their values: 2 comes before 10, and `a2` before `a10`."""
    ordered = sorted(names)
    if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in ordered):
        return sorted(ordered, key=float)
    return sorted(ordered, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(40), name))


def split_classes(text: str, class_names: Sequence[str]) -> list[str]:
    """Splits at commas, except inside a class's own name."""
    return _rejoined(text.split(","), class_names)


def _rejoined(parts: list[str], class_names: Sequence[str]) -> list[str]:
    known = {re.sub(r"\s*,\s*", ",", name): name for name in class_names if "," in name}
    parts, chosen = [part.strip() for part in parts], []
    while parts:
        count = next((n for n in range(min(len(parts), 20), 1, -1) if ",".join(parts[:n]) in known), 1)
        chosen.append(known[",".join(parts[:count])] if count > 1 else parts[0])
        parts = parts[count:]
    return chosen


def class_list(classes: Any) -> tuple[str, ...]:
    """`data.classes`, from a sequence or from text with commas."""
    if isinstance(classes, str) and re.fullmatch(r"\s*(\(.*\)|\[.*\])\s*", classes):
        classes = re.sub(r"""['"]?\s*,\s*['"]?""", ",", classes.strip()[1:-1]).strip("'\"")
    items = classes.split(",") if isinstance(classes, str) else classes if isinstance(classes, Iterable) else [classes]
    return tuple(text for item in items if (text := str(item).strip()))


def chosen_classes(classes: Sequence[str | int], class_names: Sequence[str]) -> list[int]:
    """The labels of `data.classes`, in the data's own order."""
    if not class_names:
        raise UserError("data.classes cannot take effect, since the data has no classes. See data.labels.")
    texts = _rejoined([one for one in classes if isinstance(one, str)], class_names)
    return sorted(set(class_indices([*texts, *(one for one in classes if not isinstance(one, str))], class_names)))


def _loose(name: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFC", name).casefold() if letter not in " _-")


def class_index(wanted: str | int, class_names: Sequence[str]) -> int:
    """A number is an index. Text is a class's exact name, else an index, else a name in any case or spacing."""
    if isinstance(wanted, str) and wanted in class_names:
        return class_names.index(wanted)
    if isinstance(wanted, numbers.Integral) or str(wanted).strip().isdecimal():
        if 0 <= int(wanted) < len(class_names):
            return int(wanted)
    else:
        synonyms = [[name, *_imagenet_names().get(name, ())] for name in class_names]
        for depth in (2, None):  # A class's first name outranks another class's synonym.
            found = [i for i, names in enumerate(synonyms) if _loose(str(wanted)) in map(_loose, names[:depth])]
            if len(found) == 1:
                return found[0]
            if found:
                raise UserError(
                    f"{wanted!r} fits several classes. Give one of {listing(class_names[i] for i in found)}."
                )
    shown = [readable(name) for name in class_names]
    raise UserError(
        f"There is no class {wanted!r}.{suggestion(str(wanted), shown)}\n"
        f"Give an index from 0 to {len(shown) - 1}, or one of: {listing(shown, 100)}."
    )


def class_indices(classes: Classes, class_names: Sequence[str]) -> list[int]:
    """All the classes for None. With no classes at all, the one label is 0."""
    if classes is None:
        return list(range(len(class_names) or 1))
    if not class_names:
        raise UserError("This model is unconditional: it has no classes to choose from. Leave the classes out.")
    wanted = [classes] if isinstance(classes, str | numbers.Integral) else list(classes)  # type: ignore[arg-type]
    if not wanted:
        raise UserError("The list of classes is empty. Name at least one, or leave it out for all.")
    return [class_index(one, class_names) for one in wanted]  # type: ignore[arg-type]
