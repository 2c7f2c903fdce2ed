"""Finds a table's header, and tells its columns of files, labels and splits apart."""

import dataclasses
import re
from typing import Self

from circlegan_jax.data.layouts import splits, trees
from circlegan_jax.data.layouts.tables import Rows
from circlegan_jax.data.pixels.images import is_image_name
from circlegan_jax.support.errors import UserError, listing

# Each is matched against a header's letters and digits.
_FILES = re.compile(r"(?:image|img|photo|picture)?(?:file)?(?:name|path|id|code)?s?|fname")
_LABELS = re.compile(
    r"(?:label|class(?:es)?|category|categories|target|breed|species|diagnosis|tag|y)s?(?:name|id|index|idx)?"
)
_SPLITS = re.compile(r"split|subset|set|dataset|partition|usage|phase")
_NEITHER = re.compile(
    r"|unnamed\d*|index|.*(?:text|caption|prompt|description|comment|note|url|licen[cs]e|author|date|width|height)s?"
)
_NO_LABEL = {"", "-1", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL"}


def _plain(header: str) -> str:
    return "".join(trees.words(header))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(?:[.,]\d+)?", text))


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    header: list[str]  # column numbers, from 1, where the file has none
    rows: Rows

    @classmethod
    def of(cls, name: str, rows: Rows, label_column: str) -> Self:
        """Titles and notes may stand above the header."""
        if not rows:
            return cls(name, [], [])

        def is_known(cell: str) -> bool:
            plain = _plain(cell)
            return bool(plain and _FILES.fullmatch(plain)) or (plain == _plain(label_column) and plain.isalpha())

        full = [index for index, row in enumerate(rows[:30]) if sum(map(bool, row)) > 1] or [0]
        first_image = next((index for index in full if any(map(is_image_name, rows[index]))), None)
        above = [index for index in full if first_image is None or index < first_image]
        guesses = above[:1] if first_image is None else above[-1:]
        at = next(iter([index for index in above if any(map(is_known, rows[index]))] + guesses), None)
        if at is None or (at == full[0] and all(map(_is_number, rows[at][:1]))):
            return cls(name, [str(number) for number, _ in enumerate(rows[0], 1)], rows[full[0] :])
        return cls(name, rows[at], [row for row in rows[at + 1 :] if row != rows[at]])

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def file_columns(self, asked_for: bool) -> list[int]:
        """Those that may name files, likeliest first. Unasked, bare numbers need a header that says so."""
        cells = {index: [row[index] for row in self.rows[:50] if row[index]] for index in range(len(self.header))}
        by_extension = [index for index in cells if any(map(is_image_name, cells[index]))]
        by_header = [index for index in cells if (plain := _plain(self.header[index])) and _FILES.fullmatch(plain)]
        by_header.sort(key=lambda index: _plain(self.header[index]) == "id")  # It may only count the rows.
        others = [
            index for index in cells if self.header[index] and (asked_for or not all(map(_is_number, cells[index])))
        ]
        return (by_extension or by_header or others)[:3]

    def in_split(self, split: str) -> Self | None:
        """The rows of one split. None if no column names splits."""
        for index, header in enumerate(self.header):
            values = sorted(set(self.column(index)) - {""}) if _SPLITS.fullmatch(_plain(header)) else []
            if any(splits.split_in(value)[0] for value in values):
                if not (wanted := [value for value in values if splits.split_name(value) == splits.split_name(split)]):
                    raise splits.MissingSplit(f"{self.name} has no split {split!r}. It has {listing(values)}.")
                return dataclasses.replace(self, rows=[row for row in self.rows if row[index] in wanted])
        return None

    def has_column(self, name: str) -> bool:
        return _plain(name) in map(_plain, self.header)

    def labels(self, file_column: int, wanted: str) -> tuple[list[str], str] | None:
        """Each row's label, or "", and where they stand. None for a table of no labels, such as one of captions."""
        if wanted and not self.has_column(wanted):
            raise UserError(
                f"{self.name} has no column {wanted!r}. Set data.label_column to one of {listing(self.header)}."
            )
        plain = list(map(_plain, self.header))
        others = [index for index in range(len(plain)) if index != file_column and any(row[index] for row in self.rows)]
        others = [index for index in others if not _SPLITS.fullmatch(plain[index])]
        if wanted:
            found = [self.header.index(wanted) if wanted in self.header else plain.index(_plain(wanted))]
        elif self.name.endswith("val_annotations.txt"):  # Tiny ImageNet's has a box after each label.
            found = [1]
        else:
            found = [index for index in others if _LABELS.fullmatch(plain[index])]
            rest = [index for index in others if not _NEITHER.fullmatch(plain[index]) and plain[index] != "id"]
            flags = [index for index in rest if set(self.column(index)) <= {"0", "1", "0.0", "1.0", ""}]
            if len(found) < 2 <= len(flags) and set(found) <= set(flags):
                return self._one_hot(flags, file_column), "columns of 0 and 1"
            found = found or [index for index in rest if len(set(self.column(index))) < max(len(self.rows), 10)]
        if not found:
            return None
        columns = [self._cleaned(index) for index in found]
        if len(set(zip(*columns, strict=True))) > min(len(set(column)) for column in columns):
            raise UserError(
                f"Any of the columns {listing(self.header[index] for index in found)} in {self.name} could hold the "
                "labels. Choose one with data.label_column, or set data.labels=none."
            )
        best = min(range(len(found)), key=lambda at: all(map(_is_number, set(columns[at]) - {""})))  # Names are best.
        self._check_single(columns[best], file_column, chosen=bool(wanted))
        return columns[best], f"column {self.header[found[best]]}"

    def _cleaned(self, index: int) -> list[str]:
        """A column of whole numbers with a gap is saved as 1.0 and 2.0."""
        cells = self.column(index)
        tidy = {cell: re.sub(r"^(-?\d+)[.,]0+$|^\[['\"]?([^,'\"]*)['\"]?\]$", r"\1\2", cell) for cell in set(cells)}
        return ["" if tidy[cell] in _NO_LABEL else tidy[cell] for cell in cells]

    def _one_hot(self, columns: list[int], file_column: int) -> list[str]:
        labels = []
        for row in self.rows:
            if len(marked := [self.header[index] for index in columns if row[index].startswith("1")]) > 1:
                raise several_labels(self.name, row[file_column], listing(marked))
            labels.append("".join(marked))
        return labels

    def _check_single(self, labels: list[str], file_column: int, chosen: bool) -> None:
        """`cat dog` is two labels where `cat` and `dog` are labels too. `train station` is one."""
        distinct = set(labels)
        for label in sorted(distinct):
            row = lambda label=label: self.rows[labels.index(label)][file_column]  # noqa: E731
            if re.fullmatch(r"-?\d+\.\d+", label) and not chosen:
                raise UserError(
                    f"{self.name} gives {row()} the value {label}, which may be a measurement and no class. "
                    "For classes, name that column in data.label_column. Otherwise, set data.labels=none."
                )
            by_comma = "," in label and any(part.strip() in distinct for part in label.split(","))
            by_space = " " in label and not chosen and set(label.split()) <= distinct
            if re.search(r"^\[.*,.*\]$|\S\s*[;|]\s*\S", label) or by_comma or by_space:
                raise several_labels(self.name, row(), label)


def several_labels(table: str, image: str, labels: str) -> UserError:
    return UserError(
        f"{table} gives {image} several labels ({labels[:200]}), and an image can have only one class. "
        "Keep one for each image, choose one column with data.label_column, or set data.labels=none."
    )
