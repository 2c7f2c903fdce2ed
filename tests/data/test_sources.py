import json
import os
import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
from helpers import circlegan, encoded, noise, write_npz, write_tree

from circlegan_jax import UserError, open_dataset, prepare
from circlegan_jax.data.classes import class_indices, folder_name
from circlegan_jax.data.formats import folders
from circlegan_jax.data.store import prepared
from circlegan_jax.support import files

CLEAN = {"cat/a.png": 0, "cat/deep/b.PNG": 1, "café au lait/é.Png": 2, "犬/x y.png": 3}
CLUTTER = [
    ".git/x.png",
    "__MACOSX/cat/._a.png",
    "cat/._a.png",
    "cat/Thumbs.db",
    "README.md",
    "empty/notes.txt",
    "manifest.json",
]


def pictures(names):
    return {name: encoded(noise(seed)) for name, seed in names.items()}


def contents(dataset):
    return dataset.class_names, [label for _, label in dataset], [image.tobytes() for image, _ in dataset]


EXPECTED = (["café au lait", "cat", "犬"], [0, 1, 1, 2], [noise(seed).tobytes() for seed in (2, 0, 1, 3)])


@pytest.mark.parametrize("form", ["folder", "zip", "tar", "gztar", "xztar", "prepared"])
def test_a_cluttered_source_reads_as_the_clean_one(tmp_path, form):
    clean = write_tree(tmp_path / "clean", pictures(CLEAN))
    decomposed = {unicodedata.normalize("NFD", name): content for name, content in pictures(CLEAN).items()}
    source = write_tree(tmp_path / "outer" / "my photos", decomposed | dict.fromkeys(CLUTTER, b"junk"))
    if form == "prepared":
        circlegan("prepare", f"--source={source}", "--image_size=8", f"--out={tmp_path / 'out'}")
        source = tmp_path / "out"
    elif form != "folder":
        source = shutil.make_archive(tmp_path / "packed", form, tmp_path / "outer")
    dataset = open_dataset(source, image_size=8, channels=3)
    assert contents(dataset) == EXPECTED and dataset.digest == open_dataset(clean, 16).digest
    assert "cat (2)" in dataset.describe()


def test_zip_names_from_macos_and_windows(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("cafXX\\a.png", "dog\\b.png"):
            archive.writestr(name, encoded(noise(0)))
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"cafXX", "café".encode()))
    assert open_dataset(tmp_path / "a.zip").class_names == ["café", "dog"]


def test_a_flat_folder_is_unconditional(tmp_path):
    dataset = open_dataset(write_tree(tmp_path, pictures({"a.png": 0, "b.png": 1})), image_size=4, channels=1)
    assert (dataset.class_names, len(dataset), dataset[-1][0].shape, dataset[-1][1]) == ([], 2, (4, 4, 1), 0)


def test_splits_are_never_classes(tmp_path):
    names = {"train/a/0.png": 0, "train/b/0.png": 1, "Val/a/0.png": 2, "Val/b/0.png": 3, "cover.png": 4}
    folder = write_tree(tmp_path / "set", pictures(names))
    assert contents(open_dataset(folder)) == (["a", "b"], [0, 1], [noise(0).tobytes(), noise(1).tobytes()])
    np.testing.assert_array_equal(open_dataset(folder, split="validation")[0][0], noise(2))
    with pytest.raises(UserError, match=r"no split 'test'. It has Val, train"):
        open_dataset(folder, split="test")
    vehicles = write_tree(tmp_path / "vehicles", pictures({"bus/0.png": 0, "train/0.png": 1}))
    assert open_dataset(vehicles).class_names == ["bus", "train"]


@pytest.mark.parametrize("packed", [False, True])
def test_tiny_imagenet(tmp_path, packed):
    names = ["train/n01443537/images/a.JPEG", "train/n01629819/images/b.JPEG", "test/images/t.JPEG"]
    tree = pictures(
        {name: seed for seed, name in enumerate([*names, "val/images/val_0.JPEG", "val/images/val_1.JPEG"])}
    )
    tree["val/val_annotations.txt"] = (
        b"\xef\xbb\xbfval_0.JPEG\tn01629819\t0\t0\t9\t9\r\nval_1.JPEG\tn01443537\t0\t0\t9\t9\r\n\r\n"
    )
    source = write_tree(tmp_path / "in" / "tiny-imagenet-200", tree | {"wnids.txt": b"n01629819\nn01443537\n"})
    source = shutil.make_archive(tmp_path / "tiny", "zip", tmp_path / "in") if packed else source
    train, validation, test = (open_dataset(source, split=split) for split in ("train", "val", "test"))
    assert contents(validation) == (train.class_names, [0, 1], [noise(4).tobytes(), noise(3).tobytes()])
    assert class_indices("goldfish", train.class_names) == [0] and test.class_names == []


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (
            {"a/ok.png": encoded(noise(0)), "a/empty.jpg": b"", "b/cut.png": encoded(noise(1))[:90]},
            r"(?s)2 of 3.*empty.jpg.*cut.png",
        ),
        ({"ok.png": encoded(noise(0)), "IMG_1.HEIC": b"....ftypheic"}, "IMG_1.HEIC"),
        (pictures({"bus/0.png": 0, "train/0.png": 1, "test/0.png": 2}), "could be splits or classes"),
        (pictures({"train/a/0.png": 0, "train/b/0.png": 1, "held/a/0.png": 2}), "could be splits or classes"),
        ({"notes.txt": b""}, "no images in .*bad. It holds notes.txt"),
        (pictures({"a/0.png": 0, "b/0.png": 1, "stray.png": 2}), r"images in no class \(stray.png\)"),
        ({"a.png": encoded(noise(0)), "b.png": encoded(noise(0, 9))}, "Give an image size"),
    ],
)
def test_a_faulty_folder_is_refused_by_name(tmp_path, tree, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_tree(tmp_path / "bad", tree))


def test_a_folder_is_decoded_once_until_it_changes(tmp_path, monkeypatch):
    folder = write_tree(tmp_path, {"a.bmp": encoded(noise(0), "BMP")})
    before, stat = open_dataset(folder), (folder / "a.bmp").stat()
    with monkeypatch.context() as patch:
        patch.setattr(prepared, "decode_all", None)
        assert contents(open_dataset(folder)) == contents(before)
    (folder / "a.bmp").write_bytes(encoded(noise(1), "BMP"))
    os.utime(folder / "a.bmp", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    np.testing.assert_array_equal(open_dataset(folder)[0][0], noise(1))


def test_links_are_followed_but_not_in_circles(tmp_path):
    folder = write_tree(tmp_path / "set", pictures({"a/0.png": 0}))
    (folder / "b").symlink_to(write_tree(tmp_path / "elsewhere", pictures({"0.png": 1})))
    (folder / "a" / "loop").symlink_to(folder)
    assert open_dataset(folder).class_counts == [1, 1]


def test_archives_unpack_nothing_and_have_limits(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../escaped.png", encoded(noise(0)))
    assert len(open_dataset(tmp_path / "a.zip")) == 1
    assert not [*tmp_path.parent.glob("escaped*"), *files.cache_dir("data").rglob("escaped*")]
    for limit in ("MAX_FILE_BYTES", "MAX_MEMBERS", "MAX_UNPACKED_BYTES"):
        with monkeypatch.context() as patch, pytest.raises(UserError, match="past the limit"):
            patch.setattr(folders, limit, 0)
            open_dataset(tmp_path / "a.zip", 4)


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_a_cut_off_archive_is_refused(tmp_path, form):
    whole = tmp_path / shutil.make_archive(tmp_path / "a", form, write_tree(tmp_path / "in", pictures(CLEAN)))
    keep = whole.stat().st_size // 2
    if form == "tar":  # between two members, where nothing looks torn
        with tarfile.open(whole) as archive:
            keep = archive.getmembers()[-1].offset
    whole.write_bytes(whole.read_bytes()[:keep])
    with pytest.raises(UserError, match="cannot be read as a zip or tar"):
        open_dataset(whole)


IMAGES = np.stack([noise(seed) for seed in range(3)])


@pytest.mark.parametrize(
    ("arrays", "class_names", "labels"),
    [
        ({}, [], [0, 0, 0]),
        ({"labels": [-1, -1, -1]}, [], [0, 0, 0]),
        ({"labels": [[1.0], [0.0], [1.0]]}, ["0", "1"], [1, 0, 1]),
        ({"labels": [10, 1, 2]}, ["1", "2", "10"], [2, 0, 1]),
        ({"labels": [1, 0, 1], "class_names": [b"a", b"b"]}, ["a", "b"], [1, 0, 1]),
        ({"y": ["pug", "cat", "pug"]}, ["cat", "pug"], [1, 0, 1]),
        ({"Targets": np.eye(2)[[1, 0, 1]], "label_names": ["a", "b"]}, ["a", "b"], [1, 0, 1]),
    ],
)
def test_npz_labels(tmp_path, arrays, class_names, labels):
    np.savez(tmp_path / "a.npz", images=IMAGES, **arrays)
    assert contents(open_dataset(tmp_path / "a.npz")) == (class_names, labels, [image.tobytes() for image in IMAGES])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES / 255}, "float64"),
        ({"images": IMAGES.transpose(0, 3, 1, 2)}, "channels-first"),
        ({"images": IMAGES[:0]}, "no images"),
        ({"a": IMAGES, "b": IMAGES}, "no array named `images` or `x`. It has: a, b"),
        ({"mu": np.zeros(4), "sigma": np.eye(4)}, "FID statistics"),
        ({"images": IMAGES, "kind": [0, 1, 0]}, "data.label_column=kind"),
        ({"images": IMAGES, "labels": [[1, 1], [0, 1], [1, 0]]}, "several labels"),
        ({"images": IMAGES, "labels": [0, -1, 1]}, "-1 at row 1"),
        ({"images": IMAGES, "labels": [0, 1]}, "one number for each of 3"),
        ({"images": IMAGES, "labels": [0, 1, 2], "class_names": ["a", "b"]}, "reaches 2"),
        ({"images": IMAGES, "labels": [0, 0, 0], "class_names": np.array([{}], object)}, "not Python objects"),
    ],
)
def test_a_faulty_npz_is_refused_by_name(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("keys", ["x_train y_train x_test y_test", "train_images train_labels testX testY"])
def test_an_npz_with_splits(tmp_path, keys):
    np.savez(tmp_path / "a.npz", **dict(zip(keys.split(), (IMAGES[:2], [4, 7], IMAGES[2:], [7]), strict=True)))
    assert contents(open_dataset(tmp_path / "a.npz")) == (["4", "7"], [0, 1], [one.tobytes() for one in IMAGES[:2]])
    assert contents(open_dataset(tmp_path / "a.npz", split="test")) == (["7"], [0], [IMAGES[2].tobytes()])
    with pytest.raises(UserError, match="no split 'val'"):
        open_dataset(tmp_path / "a.npz", split="val")


def test_arrays_give_one_result_from_python_from_an_npy_and_prepared(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    np.save(tmp_path / "y.npy", [5, 3, 5])
    np.savez(tmp_path / "a.npz", IMAGES, [5, 3, 5])
    prepare(IMAGES, tmp_path / "out", labels=[5, 3, 5])
    for source, labels in [(IMAGES, np.array([5, 3, 5])), ("x.npy", tmp_path / "y.npy"), ("a.npz", ""), ("out", "")]:
        source = tmp_path / source if isinstance(source, str) else source
        assert contents(open_dataset(source, labels=labels)) == (
            ["3", "5"],
            [1, 0, 1],
            [one.tobytes() for one in IMAGES],
        )
        assert contents(open_dataset(source, labels=labels, classes="5"))[1:] == (
            [0, 0],
            [IMAGES[0].tobytes(), IMAGES[2].tobytes()],
        )
        assert contents(open_dataset(source, labels="none"))[:2] == ([], [0, 0, 0])
    with pytest.raises(UserError, match="brings its own labels"):
        open_dataset(tmp_path / "out", labels="leaves")


def test_prepared_data_spans_shards_and_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(prepared, "SHARD_BYTES", 5 * 4 * 4)
    source, out = write_npz(tmp_path / "a.npz"), tmp_path / "out"
    circlegan("prepare", f"--source={source}", "--image_size=4", "--channels=1", f"--out={out}")
    assert len(list(out.glob("*.bin"))) == 8 and contents(open_dataset(out)) == contents(open_dataset(source, 4, 1))
    assert open_dataset(out).pixel_digest == open_dataset(source, 4, 1).pixel_digest
    assert open_dataset(out, 8, 3).pixel_digest != open_dataset(source).pixel_digest
    with pytest.raises(UserError, match="not empty"):
        circlegan("prepare", f"--source={source}", f"--out={out}")

    (out / "images-00003.bin").write_bytes(b"")
    with pytest.raises(UserError, match=r"images-00003.bin is missing, cut off"):
        open_dataset(out)
    (out / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        open_dataset(out)
    (out / "manifest.json").unlink()
    with pytest.raises(UserError, match="never finished"):
        open_dataset(out)


def test_an_interrupted_prepare_leaves_nothing(tmp_path, monkeypatch, data):
    def interrupt(*_):
        assert not (tmp_path / "out").exists()  # so a kill at this last moment leaves nothing there either
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "write_json", interrupt)
    with pytest.raises(KeyboardInterrupt):
        circlegan("prepare", f"--source={data}", f"--out={tmp_path / 'out'}")
    assert not list(tmp_path.iterdir())


def test_the_quickstart_data():
    train, test = (open_dataset("builtin:fashion_mnist", split=split) for split in ("train", "test"))
    assert (train.class_counts, test.class_counts, train.shape) == ([600] * 10, [200] * 10, (32, 32, 1))
    assert [label for _, label in train[:5]] == [9, 0, 0, 3, 0] and train.class_names[9] == "Ankle boot"
    assert not train[0][0][:2].any() and train[0][0].sum() == 76_247


def test_classes_by_name_index_and_synonym():
    names = ["n01443537", "n02012849", "n03126707", "n04146614", "7"]
    assert class_indices(["Carassius auratus", "school_bus", "n02012849", "2", "7", 0], names) == [0, 3, 1, 2, 4, 0]
    with pytest.raises(UserError, match="several classes"):
        class_indices("crane", names)
    with pytest.raises(UserError, match=r"(?s)Did you mean goldfish.*school bus"):
        class_indices("goldfsh", names)
    with pytest.raises(UserError, match="from 0 to 4"):
        class_indices(-1, names)
    assert [folder_name(name) for name in ("../a", "a/b", "a%2Fb", "")] == ["%2E.%2Fa", "a%2Fb", "a%252Fb", "%"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/a.png", "b.png", "c.png"], "images in no split"),
        (["train/a.png", "training/b.png"], "all name one split"),
        (["caf\u00e9.png", "cafe\u0301.png"], "which are one name"),
        (["a.png", "a.png"], "two different files named a.png"),
    ],
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_no_image_is_dropped_in_silence(tmp_path, names, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for index, name in enumerate(names):
            archive.writestr(name, encoded(noise(index)))
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / "a.zip")


def test_a_broken_link_to_a_class_is_refused(tmp_path):
    (write_tree(tmp_path, {"cats/a.png": encoded(noise(0))}) / "dogs").symlink_to("unmounted")
    with pytest.raises(UserError, match="dogs is a broken link"):
        open_dataset(tmp_path)
