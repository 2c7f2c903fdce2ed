"""Finds the image that a table's cell names."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence

from circlegan_jax.data.layouts import trees
from circlegan_jax.data.layouts.trees import Files, Parts
from circlegan_jax.data.pixels.images import is_image_name
from circlegan_jax.support.errors import UserError, listing


def _key(parts: Parts) -> str:
    """Blind to case and to the extension, and to the leading zeros that a spreadsheet drops."""
    last = trees.stem(parts[-1]) if is_image_name(parts[-1]) else parts[-1].removesuffix(".0")
    return "/".join((*parts[:-1], last.lstrip("0") if last.isdecimal() else last)).casefold()


@dataclasses.dataclass(frozen=True)
class Images:
    """A source's images. A cell names one if it is the end of that image's path."""

    everything: Files  # of all splits, by their whole paths
    chosen: Files  # of the wanted split, by their paths within it
    _by_depth: dict[int, dict[str, list[Parts]]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def chosen_names(self) -> set[str]:
        return set(self.chosen.values())

    def find(self, cells: Sequence[str], table: str, folder: Parts, is_for_this_split: bool) -> list[str | None]:
        """The image of each cell. Where two splits hold one name, it is that of the table's own split."""

        def one(cell: str) -> str | None:
            if exact := self.everything.get(folder + (parts := trees.parts_of(cell))):
                return exact
            found = self._ending_in(len(parts)).get(_key(parts), []) if parts else []
            if len(found) > 1:
                own = [path for path in found if (self.everything[path] in self.chosen_names) == is_for_this_split]
                found = own or found
                found = [path for path in found if path[:-1] == (*folder, *parts[:-1])] or found
                found = [path for path in found if parts[-1] in (path[-1], trees.stem(path[-1]))] or found
            if len(found) > 1 and any(self.everything[path] in self.chosen_names for path in found):
                raise UserError(
                    f"In {table}, {cell!r} could be any of {listing(sorted(self.everything[at] for at in found), 3)}. "
                    "Give such rows their folders and extensions, or set data.labels otherwise."
                )
            return self.everything[found[0]] if found else None

        names = list(map(one, cells))
        return names if any(names) else list(self._by_longer_paths(cells))

    def _ending_in(self, depth: int) -> dict[str, list[Parts]]:
        if depth not in self._by_depth:
            index = self._by_depth[depth] = collections.defaultdict(list)
            for parts in self.everything:
                index[_key(parts[-depth:])].append(parts)
        return self._by_depth[depth]

    def _by_longer_paths(self, cells: Sequence[str]) -> Iterable[str | None]:
        """For a table of the paths that the files had on another machine."""
        index = {_key(parts): name for parts, name in self.chosen.items()}
        for parts in map(trees.parts_of, cells):
            yield next((index[key] for start in range(1, len(parts)) if (key := _key(parts[start:])) in index), None)
