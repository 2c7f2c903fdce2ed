"""The file names of a folder or an archive, as a tree."""

import collections
import re
import sys
import unicodedata
from collections.abc import Callable

Parts = tuple[str, ...]
Files = dict[Parts, str]  # a path's parts below the current root, to its full name


def parts_of(name: str) -> Parts:
    """macOS decomposes accents and Windows zips use backslashes. Neither may change the order."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    parts[:-1] = map(sys.intern, parts[:-1])  # A folder's name is then held once.
    return tuple([part for part in parts if part not in ("", ".", "..")])


def is_hidden(part: str) -> bool:
    return part.startswith((".", "~$")) or part in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def words(name: str) -> list[str]:
    """`seg_trainA2017` has seg, train, a and 2017."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def folders(files: Files) -> list[str]:
    return sorted({parts[0] for parts in files if len(parts) > 1})


def loose(files: Files) -> list[str]:
    return sorted(parts[0] for parts in files if len(parts) == 1)


def inside(files: Files, folder: str) -> Files:
    return {parts[1:]: name for parts, name in files.items() if parts[0] == folder and len(parts) > 1}


def subfolders(files: Files) -> dict[Parts, set[str]]:
    """The children of every folder that has any."""
    children = collections.defaultdict(set)
    for folder in {parts[:-1] for parts in files}:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    return children


def unwrapped(files: Files, stop_at: Callable[[str], bool] = lambda _: False) -> Files:
    """Without the folders that hold everything."""
    while len(names := folders(files)) == 1 and not loose(files) and not stop_at(names[0]):
        files = inside(files, names[0])
    return files
