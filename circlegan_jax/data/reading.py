"""Which of a source's images are read, and where their labels come from."""

import dataclasses
import re

from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError


@dataclasses.dataclass(frozen=True)
class Reading:
    split: str = "train"
    data_dir: str = ""  # TFDS's
    labels: str = ""  # empty to work them out, "none", "depth:N", "leaves", or a table's path
    label_column: str = ""
    classes: tuple[str | int, ...] = ()  # empty for all
    rules: int = 2  # the edition of those in docs/data.md. A run keeps the one that it began under.

    def __post_init__(self) -> None:
        if self.labels.startswith("depth") and "." not in self.labels and not self.depth:
            raise UserError(f"data.labels={self.labels} must give a depth of 1 or more, as in depth:2.")
        if self.label_column and self.labels and not self.table:
            raise UserError(f"data.label_column is for a table, so it cannot take effect with labels={self.labels}.")
        if self.classes and self.labels == "none":
            raise UserError("data.classes picks by label, so it cannot take effect with data.labels=none.")

    @property
    def depth(self) -> int:
        """0 unless the labels are the folders at one depth."""
        return int(match[1]) if (match := re.fullmatch(r"depth:(\d+)", self.labels)) else 0

    @property
    def by_folders(self) -> bool:
        return bool(self.depth) or self.labels == "leaves"

    @property
    def table(self) -> str:
        """The path of the table that the user has named, if any."""
        return "" if self.by_folders or self.labels == "none" else self.labels

    def located(self) -> "Reading":
        """With a table's path in a form that means the same anywhere. A path that is not here is one in the source."""
        found = self.table and files.resolve(self.table).exists()
        return dataclasses.replace(self, labels=str(files.resolve(self.table))) if found else self

    def refuse_labels(self, source: str) -> None:
        """For a source whose labels are part of it."""
        if self.labels not in ("", "none") or self.label_column:
            raise UserError(
                f"{source} brings its own labels. Leave data.labels (unless none) and data.label_column empty."
            )
