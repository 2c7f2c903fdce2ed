"""Reads a table of any usual format as rows of text."""

import collections
import csv
import io
import itertools
import json
import pathlib
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

import charset_normalizer

from circlegan_jax.support.errors import UserError, first_line, listing

Rows = list[list[str]]
SPREADSHEETS = (".xlsx", ".xls", ".ods")
FOUND = (".csv", ".tsv", ".jsonl", ".parquet", *SPREADSHEETS)
SUFFIXES = (*FOUND, ".json", ".txt")  # The last two hold so much else that only the usual names are tried unasked.
STYLEGAN = "dataset.json"


def may_hold_labels(name: str) -> bool:
    name = name.lower()
    return name.endswith((*FOUND, STYLEGAN, "val_annotations.txt", "labels.txt", "labels.json"))


def read_rows(name: str, content: bytes) -> Rows:
    """The rows that are not empty, all of one length. A header, if there is one, is among them."""
    if (suffix := pathlib.PurePath(name).suffix.lower()) not in SUFFIXES:
        raise UserError(f"A table of labels must end in one of {listing(SUFFIXES)}, unlike {name}.")
    try:
        rows = [cells for row in _raw_rows(suffix, content) if any(cells := [_text_of(cell) for cell in row])]
    except Exception as error:  # Each format's reader raises its own kinds.
        raise UserError(
            f"{name} cannot be read as a table ({first_line(error)}). Mend it, or set data.labels=none."
        ) from error
    width = max(map(len, rows), default=0)
    for row in rows:
        row += [""] * (width - len(row))
    return rows


def _raw_rows(suffix: str, content: bytes) -> Iterable[Iterable[Any]]:
    if suffix in SPREADSHEETS:
        from python_calamine import CalamineWorkbook

        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        return max(
            (book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names), key=len
        )
    if suffix == ".parquet":
        import pyarrow.parquet

        return _of_records(pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist())
    text = str(charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best())
    if suffix == ".jsonl":
        return _of_records([json.loads(line) for line in text.split("\n") if line.strip()])
    return _of_json(json.loads(text)) if suffix == ".json" else _of_delimited(text)


def _of_records(records: list[dict[str, Any]]) -> list[list[Any]]:
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([record.get(key) for key in header] for record in records)]


def _of_json(value: Any) -> Iterable[Iterable[Any]]:
    """StyleGAN's {"labels": [[file, label]]}, or {file: label}, or a list of pairs or of objects."""
    entries = (value.get("labels", value) if isinstance(value, dict) else value) or []
    entries = list(entries.items()) if isinstance(entries, dict) else entries
    if entries and isinstance(entries[0], dict):
        return _of_records(entries)
    entries.reverse()  # Each is freed as it is read.
    return itertools.chain([("file", "label")], (entries.pop() for _ in range(len(entries))))


def _of_delimited(text: str) -> Iterable[list[str]]:
    def rows(delimiter: str) -> Iterable[list[str]]:
        return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)

    def regularity(delimiter: str) -> int:
        widths = collections.Counter(len(row) for row in itertools.islice(rows(delimiter), 200) if len(row) > 1)
        return max(widths.values(), default=0)

    scores = {delimiter: regularity(delimiter) for delimiter in "\t;,|"}
    scores[" "] = regularity(" ") // 2  # Names and labels hold spaces too.
    return rows(max(scores, key=scores.__getitem__))


def _text_of(cell: Any) -> str:
    if isinstance(cell, list) and len(cell) < 2:
        return _text_of(cell[0]) if cell else ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if isinstance(cell, int):
        return sys.intern(str(cell))
    return "" if cell is None else unicodedata.normalize("NFC", str(cell)).replace("\xa0", " ").strip("\0").strip()
