"""Labels from tables."""

import io
import json
import shutil

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import encoded, write_tree

from circlegan_jax import UserError, open_dataset, prepare

BREEDS = ["café", "train station", "café", "train station"]
ROWS = [[f"{row:03}.png", breed] for row, breed in enumerate(BREEDS, 1)]


def shade(value):
    return encoded(np.full((4, 4, 3), value, np.uint8))


IMAGES = {f"train/{row:03}.png": shade(row) for row in (1, 2, 3, 4)}


def labelled(source, **options):
    dataset = open_dataset(source, **options)
    return {int(image[0, 0, 0]): (dataset.class_names or [None])[label] for image, label in dataset}


def lines(rows, between=",", end="\n"):
    return "".join(between.join(map(str, row)) + end for row in rows)


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet(rows):
    columns = dict(zip(("file_name", "label"), zip(*rows, strict=True), strict=True))
    pyarrow.parquet.write_table(pyarrow.table(columns), content := io.BytesIO())
    return content.getvalue()


HEADED = [["file_name", "label"], *ROWS]
TABLES = {
    "hugging face": ("train/metadata.csv", lines(HEADED).encode()),
    "with captions": ("train/metadata.csv", lines([[*row, f"text{i or ''}"] for i, row in enumerate(HEADED)]).encode()),
    "json lines": (
        "train/metadata.jsonl",
        lines([json.dumps(dict(zip(HEADED[0], row, strict=True)))] for row in ROWS).encode(),
    ),
    "parquet": ("train/metadata.parquet", parquet(ROWS)),
    "roboflow": (
        "train/_classes.csv",
        lines([["filename", *BREEDS[:2]], *([row[0], 1 - i % 2, i % 2] for i, row in enumerate(ROWS))], ", ").encode(),
    ),
    "kaggle": ("labels.csv", lines([["id", "breed"], *([name[:3], breed] for name, breed in ROWS)]).encode()),
    "no header": ("labels.csv", lines(ROWS).encode()),
    "pandas": (
        "a.csv",
        lines([["", "kind", "image"], *([i, breed, name] for i, (name, breed) in enumerate(ROWS))]).encode(),
    ),
    "excel utf-8": ("a.csv", lines(HEADED, end="\r\n").encode("utf-8-sig")),
    "excel in europe": (
        "a.CSV",
        ("sep=;\r\nMy dogs;\r\n;\r\n" + lines(HEADED, ";", "\r\n") + ";\r\n").encode("cp1252"),
    ),
    "excel unicode": ("labels.txt", lines(HEADED, "\t", "\r\n").encode("utf-16")),
    "excel drops zeros": ("a.xlsx", workbook([["Dogs"], [], ["Image ID", "Class"], *enumerate(BREEDS, 1)])),
    "other machine": (
        "a.csv",
        lines([HEADED[0], *([f"C:\\x\\{name[:3]}.JPG", breed] for name, breed in ROWS)]).encode(),
    ),
    "apart": ("annotations/train.tsv", lines(HEADED, "\t").encode()),
    "json": ("labels.json", json.dumps(dict(ROWS)).encode()),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_as_people_save_it(tmp_path, kind):
    name, content = TABLES[kind]
    source = write_tree(tmp_path / "set", IMAGES | {name: content, "sample_submission.csv": b"id,label\n001,0\n"})
    expected = dict(enumerate(BREEDS, 1))
    assert labelled(source) == labelled(source, labels=name) == labelled(source, labels=source / name) == expected
    assert labelled(shutil.make_archive(tmp_path / "set", "gztar", tmp_path, "set")) == expected
    assert labelled(source, labels="none") == dict.fromkeys(expected)


@pytest.mark.parametrize("labels", [[10, 2, 10], None])
def test_a_stylegan_zip(tmp_path, labels):
    names = ["00000/img00000000.png", "00000/img00000001.png", "00001/img00001000.png"]
    table = json.dumps({"labels": labels and list(zip(names, labels, strict=True))}).encode()
    folder = write_tree(tmp_path / "in", {name: shade(row) for row, name in enumerate(names)} | {"dataset.json": table})
    source = shutil.make_archive(tmp_path / "set", "zip", folder)
    assert labelled(source) == ({0: "10", 1: "2", 2: "10"} if labels else dict.fromkeys(range(3)))
    assert open_dataset(source).class_names == (["2", "10"] if labels else [])


def test_what_does_not_match_is_counted_and_named_and_an_edit_is_seen(tmp_path):
    source, table = write_tree(tmp_path / "set", IMAGES), tmp_path / "mine.csv"
    table.write_text("file,label\n001.png,1.0\n002.png,2.0\n003.png,\n009.png,1.0\n")
    assert labelled(source, labels=table) == {1: "1", 2: "2"}
    summary = open_dataset(source, labels=table).describe()
    assert "left out (2): train/003.png, train/004.png" in summary and "no image (1): 009.png" in summary
    table.write_text("file,label\n001.png,2\n002.png,1\n")
    assert labelled(source, labels=table) == {1: "2", 2: "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\n001.png,cat;dog\n002.png,cat\n", "001.png several labels"),
        ("file,tags\n001.png,cat dog\n002.png,cat\n003.png,dog\n", "001.png several labels"),
        ('file,label\n001.png,"cat, dog"\n002.png,cat\n', "001.png several labels"),
        ("file,label\n001.png,\"['cat', 'dog']\"\n002.png,['cat']\n", "001.png several labels"),
        ("file,cat,dog\n001.png,1,1\n002.png,1,0\n", "001.png several labels"),
        ("file,label\n001.png,cat\n001.png,dog\n", "001.png several labels"),
        ("file,colour,size\n001.png,red,big\n002.png,red,small\n", "colour, size .* data.label_column"),
        ("file,weight\n001.png,1.5\n002.png,2.5\n", "may be a measurement"),
        ("file,label\n001.png,cat\n", "labels only 1 of the 4"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_tree(tmp_path, IMAGES | {"labels.csv": text.encode()}))
    assert len(open_dataset(tmp_path, labels="none")) == 4


def test_a_column_is_chosen_by_name(tmp_path):
    source = write_tree(tmp_path, IMAGES | {"a.csv": b"file,Coat Colour,size\n001.png,red,big\n002.png,tan,big\n"})
    assert labelled(source, label_column="coat_colour") == {1: "red", 2: "tan"}
    with pytest.raises(UserError, match="one of file, Coat Colour, size"):
        open_dataset(source, labels="a.csv", label_column="breed")
    with pytest.raises(UserError, match=r"There is no file b\.csv"):
        open_dataset(source, labels="b.csv")


def test_captions_and_unrelated_tables_are_no_labels(tmp_path):
    others = {
        "train/metadata.csv": b"file_name,text\n001.png,A dog\n002.png,A cat\n",
        "log.csv": b"epoch,loss\n1,3\n2,3\n",
        "empty.csv": b"",
    }
    assert labelled(write_tree(tmp_path, IMAGES | others)) == dict.fromkeys((1, 2, 3, 4))


def test_folders_and_a_table_must_agree(tmp_path):
    source = write_tree(tmp_path, {"a/1.png": shade(1), "a/2.png": shade(2), "b/3.png": shade(3)})
    (source / "t.csv").write_text("path,label\na/1.png,0\na/2.png,0\nb/3.png,1\n")
    assert labelled(source) == {1: "a", 2: "a", 3: "b"}
    (source / "t.csv").write_text("path,label\na/1.png,0\na/2.png,1\nb/3.png,1\n")
    with pytest.raises(UserError, match=r"data.labels=depth:1 or data.labels=t.csv"):
        open_dataset(source)


def test_a_test_image_never_takes_the_label_of_its_namesake(tmp_path):
    source = write_tree(tmp_path / "set", IMAGES | {"test/001.png": shade(9), "labels.csv": lines(HEADED).encode()})
    assert labelled(source) == dict(enumerate(BREEDS, 1)) and labelled(source, split="test") == {9: None}
    prepare(source, tmp_path / "out", labels="labels.csv")
    assert not (tmp_path / "out" / "test").exists() and (tmp_path / "out" / "reals.png").exists()


@pytest.mark.parametrize(
    "tables",
    [
        {"a.csv": b"file,label,split\n1.png,a,train\n2.png,b,train\n3.png,a,test\n"},
        {"train.csv": b"file,label\n1.png,a\n2.png,b\n", "test.csv": b"file,label\n3.png,a\n"},
    ],
)
def test_splits_in_tables(tmp_path, tables):
    source = write_tree(tmp_path / "set", {f"images/{row}.png": shade(row) for row in (1, 2, 3)} | tables)
    prepare(source, tmp_path / "out")
    for one in (source, tmp_path / "out"):
        assert labelled(one) == {1: "a", 2: "b"} and labelled(one, split="test") == {3: "a"}
    assert labelled(source, labels="none") == {1: None, 2: None}
    with pytest.raises(UserError, match="no split 'val'"):
        open_dataset(source, split="val")
