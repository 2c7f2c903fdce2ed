"""Tells the folders that only divide a large set from those that are classes."""

import re

from circlegan_jax.data.layouts import trees
from circlegan_jax.data.layouts.trees import Files

_NUMBERED = re.compile(
    r"(?i)(?:.*[_ .-])?(?:shard|part|chunk|batch|block|bucket|volume|vol|archive|folder|images?|imgs?|data|set)s?"
    r"[_ .-]*\d+(?:[_ -]of[_ -]\d+)?|(?-i:[1-9]\d\d[A-Z][A-Z0-9_]{4})"  # The last is a camera's, such as 100CANON.
)


def are_shards(files: Files) -> bool | None:
    """None where the names could be those of either. Every file is in a folder."""
    names = trees.folders(files)
    if all(_NUMBERED.fullmatch(name) for name in names) and _differ_only_in_number(names):
        return True
    if all(re.fullmatch(r"[0-9a-f]{1,3}", name) for name in names) and all(map(_is_under_its_hash, files)):
        return True
    if all(re.fullmatch(r"\d+[_-]\d+", name) for name in names):  # 0-999 could be files, and 20-29 ages.
        spans = {name: range(int(trees.words(name)[0]), int(trees.words(name)[1]) + 1) for name in names}
        return all(_number(parts) in spans[parts[0]] for parts in files)
    if not all(name.isdecimal() for name in names):
        return False
    values, digits = sorted(map(int, names)), min(map(len, names))
    stride = values[1] - values[0]
    in_strides = stride % 100 == 0 and values == list(range(values[0], values[-1] + 1, stride))
    pairs = [(int(parts[0]), _number(parts)) for parts in files]
    if in_strides and all(folder <= number <= folder + stride for folder, number in pairs):
        return True  # FFHQ's 01000/01234.png
    if digits > 2 and any(all(number // 10**power == folder for folder, number in pairs) for power in range(1, 6)):
        return True  # StyleGAN's 00001/img00001234.png
    by_remainder = digits > 2 and all(number % 1000 == folder for folder, number in pairs)
    return None if by_remainder or (values[0] == 0 and (in_strides or digits > 3)) else False


def _differ_only_in_number(names: list[str]) -> bool:
    return len({re.sub(r"\d+", "", name).lower() for name in names}) == 1


def _is_under_its_hash(parts: trees.Parts) -> bool:
    return parts[-1].startswith(parts[0]) and bool(re.fullmatch(r"[0-9a-f]{32,}", trees.stem(parts[-1])))


def _number(parts: trees.Parts) -> int:
    """The last in a file's name, or -1."""
    return int([-1, *re.findall(r"\d{1,18}", trees.stem(parts[-1]))][-1])
