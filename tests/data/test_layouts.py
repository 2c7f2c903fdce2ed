"""Which folders are classes, splits, shards and masks."""

import numpy as np
import pytest
from helpers import encoded, noise, write_tree

from circlegan_jax import UserError, open_dataset
from circlegan_jax.data.layouts.first_layout import find_first_layout
from circlegan_jax.data.layouts.layout import find_layout
from circlegan_jax.data.reading import Reading


def read(paths, **options):
    """Each image that is read, as PATH=CLASS. The paths are parted by spaces, and + stands for a space in one."""
    names = [f"{path.replace('+', ' ')}.png" for path in paths.split()]
    layout = find_layout(names, Reading(**options), "here", read=None)
    classes = [f"={name}" for name in layout.class_names] or [""]
    found = (
        name.removesuffix(".png") + classes[label] for name, label in zip(layout.names, layout.labels, strict=True)
    )
    return " ".join(one.replace(" ", "+") for one in found)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set", "test_set"),
        ("Training+Data", "Testing+Data"),
        ("trainset", "testset"),
        ("TrainImages", "TestImages"),
        ("train2017", "test2017"),
        ("images/train", "images/test"),
        ("ISIC_2019_Training_Input", "ISIC_2019_Test_Input"),
    ],
)
def test_splits_in_their_usual_spellings(train, test):
    paths = f"{train}/a/0 {train}/b/0 {test}/a/1 {test}/b/1"
    assert read(paths) == f"{train}/a/0=a {train}/b/0=b"
    assert read(paths, split="test") == f"{test}/a/1=a {test}/b/1=b"
    assert read(f"{train}/0 {test}/1") == f"{train}/0"


@pytest.mark.parametrize(
    "classes",
    [
        "bus train",
        "test+tube train+station",
        "airport train+station train+track",
        "invalid valid",
        "with_mask without_mask",
        "mask no_mask",
        "001 002",
        "2019 2020",
        "20-29 30-39",
        "class_2 class_10",
        "-1 0.25 0.5 2 10",
    ],
)
def test_classes_that_look_like_something_else(classes):
    paths = [f"{name}/{number}" for name in classes.split() for number in (0, 1)]
    assert read(" ".join(reversed(paths))) == " ".join(f"{path}={path[:-2]}" for path in paths)


@pytest.mark.parametrize(
    "paths",
    [
        "00000/00000 00000/00999 01000/01000",
        "0/1 0/500 500/501",
        "00000/img00000001 00001/img00001001",
        "00000/000000000 00001/000010000",
        "part_1/a part_2/a",
        "images_001/images/a images_002/images/b",
        "shard-00000-of-00002/a shard-00001-of-00002/b",
        "100CANON/a 101CANON/a",
        "0-999/5 1000-1999/1005",
        f"0a/0a{'1' * 30} ff/ff{'2' * 30}",
    ],
)
def test_shards_are_not_classes(paths):
    assert read(paths) == paths
    assert read(paths, labels="depth:1").count("=") == len(paths.split())


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("images/0 masks/0", "images/0"),
        ("JPEGImages/0 SegmentationClass/0 Annotations/0", "JPEGImages/0"),
        ("train/0 train_masks/0 test/1", "train/0"),
        ("train/img/0 train/ground_truth/0 val/img/1 val/ground_truth/1", "train/img/0"),
        ("images/train/0 labels/train/0 images/val/1", "images/train/0"),
        ("a/images/0 a/masks/0 b/images/0 b/masks/0", "a/images/0=a b/images/0=b"),
        ("7 7_mask 7_mask_1 8_sat 8_mask", "7 8_sat"),
        ("boy_with_mask girl", "boy_with_mask girl"),
        ("cat/train/0 cat/test/1 dog/train/0 dog/val/1", "cat/train/0=cat dog/train/0=dog"),
    ],
)
def test_masks_and_inner_splits_are_left_out(paths, expected):
    assert read(paths) == expected


@pytest.mark.parametrize(
    ("paths", "setting"),
    [
        ("00000/a 00001/b", "labels=depth:1"),
        ("xray/0 xray/1 mask/0 mask/1", "labels=depth:1"),
        ("bus/0 train/0 test/0", "labels=depth:1"),
        ("train/a/0 train/b/0 docs/0", "labels=depth:1"),
        ("part1/a/0 part1/b/0 part2/a/1", "labels=depth:2"),
        ("a/0 b/0 stray", "labels=none"),
        ("trainA/0 trainB/0 testA/0 testB/0", "split=trainA"),
    ],
)
def test_a_doubtful_layout_names_the_setting_that_decides(paths, setting):
    name, value = setting.split("=")
    with pytest.raises(UserError, match=f"data.{name if name == 'split' else setting}"):
        read(paths)
    assert read(paths, **{name: value})


def test_labels_by_depth_and_a_subset_of_them():
    paths = "set/train/pets/pug/0 set/train/pets/collie/young/1 set/train/wild/wolf/2 set/test/pets/pug/3"
    classes = lambda **options: [one.partition("=")[2] for one in read(paths, **options).split()]  # noqa: E731
    assert classes() == classes(labels="depth:1") == ["pets", "pets", "wild"]
    assert classes(labels="depth:2") == ["collie", "pug", "wolf"]
    assert classes(labels="leaves") == ["pug", "wolf", "young"]
    assert classes(labels="none") == ["", "", ""]
    assert classes(labels="depth:2", classes=("Wolf", "pug")) == ["pug", "wolf"]
    for options, message in [
        ({"labels": "depth:3"}, "2 images of here are in no class"),
        ({"labels": "depth:0"}, "1 or more"),
        ({"classes": ("pats",)}, "Did you mean pets"),
        ({"labels": "leaves", "label_column": "breed"}, "cannot take effect"),
    ]:
        with pytest.raises(UserError, match=message):
            read(paths, **options)


def test_every_image_is_read_or_named():
    random = np.random.default_rng(0)
    folders = ["train", "test", "val_set", "images", "masks", "cat", "dog", "part1", "part2", "00000", "7"]
    accepted = 0
    for _ in range(400):
        depth = random.integers(1, 4)
        names = {"/".join([*random.choice(folders, depth), f"{row}.png"]) for row in range(3)}
        try:
            layout = find_layout(names, Reading(), "here", read=None)
        except UserError:
            continue
        accepted += 1
        assert layout.names and len(set(layout.names)) == len(layout.names)
        for name in names - set(layout.names):
            assert any(part in " ".join(layout.notes) for part in name.split("/")), (names, layout)
    assert accepted > 200


def test_the_first_releases_runs_keep_their_reading():
    names = ["set/10/a.png", "set/2/a.png", "set/masks/a.png", "set/images/a.png", "set/labels.csv"]
    layout = find_first_layout(names, "train", "here", read=None)
    assert layout.class_names == ["10", "2", "images", "masks"] and layout.labels == [0, 1, 2, 3]


def test_the_summary_says_what_was_read_from_the_cache_too(tmp_path, capsys):
    clear = np.dstack([noise(0), noise(1)[..., :1]])
    tree = {"a/wide.png": encoded(np.tile(noise(0, 16), (1, 20, 1))), "b/clear.png": encoded(clear), "notes.md": b""}
    source = write_tree(tmp_path, tree)
    for _ in range(2):
        summary = open_dataset(source, 16).describe()
        assert capsys.readouterr().err == f"{summary}\n"
        for fact in (
            "2 classes, from the folders: a (1), b (1)",
            "notes.md",
            "keeps 5%",
            "1 of 2 images are enlarged from 8 px",
        ):
            assert fact in summary
        assert "data.channels=4" in summary
    assert "enlarged from 8 px" in open_dataset(noise(0)[None], 32).describe()
