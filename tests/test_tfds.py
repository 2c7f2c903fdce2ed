import importlib.util
import io
import shlex
import shutil
import sys
import tarfile

import pytest
from helpers import ROOT, circlegan, encoded, noise
from tfds_sets import write_set

from circlegan_jax import UserError, open_dataset
from circlegan_jax.data import dataset as datasets

WRITTEN = {noise(index).tobytes(): index % 3 for index in range(12)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {"array_record": write_set(tmp_path_factory.mktemp("tfds")), "tfrecord": str(ROOT / "tests/data/tfrecord")}


def pairs(dataset):
    return [(image.tobytes(), label) for image, label in dataset]


@pytest.mark.parametrize("split", ["train", "train[3:9]"])
def test_both_formats_give_the_same_rows_without_tensorflow(folders, split):
    first, second = (open_dataset("tfds:swatches", 8, split=split, data_dir=folder) for folder in folders.values())
    assert (
        pairs(first) == pairs(second)
        and first.digest == second.digest
        and first.class_names == ["red", "green", "blue"]
    )
    assert len(first) == (12 if split == "train" else 6) and dict(pairs(first)).items() <= WRITTEN.items()
    assert "tensorflow" not in sys.modules


def test_labels_of_minus_one(folders):
    unlabelled = open_dataset("tfds:swatches", split="unlabelled", data_dir=folders["array_record"])
    assert unlabelled.class_names == [] and {label for _, label in unlabelled} == {0}
    with pytest.raises(UserError, match="mixes labelled and unlabelled"):
        open_dataset("tfds:swatches", split="mixed", data_dir=folders["array_record"])


def test_a_large_set_streams_or_names_its_conversion(folders, monkeypatch, tmp_path):
    held = open_dataset("tfds:swatches", 4, data_dir=folders["array_record"])
    monkeypatch.setattr(datasets, "MEMORY_LIMIT", 0)
    streamed = open_dataset("tfds:swatches", 4, data_dir=folders["array_record"])
    assert not streamed.in_memory and pairs(streamed) == pairs(held)

    with pytest.raises(UserError, match="Convert it once") as refusal:
        open_dataset("tfds:swatches", 4, data_dir=folders["tfrecord"])
    command = next(line for line in str(refusal.value).splitlines() if "circlegan prepare" in line)
    monkeypatch.chdir(tmp_path)
    circlegan(*shlex.split(command)[1:])
    assert pairs(open_dataset("DIR")) == pairs(held) and open_dataset("DIR").digest == streamed.digest


def test_refusals(folders, tmp_path):
    with pytest.raises(
        UserError, match=f"(?s)tfds:cifar10 is not prepared in {tmp_path}.*circlegan download --source=tfds:cifar10"
    ):
        open_dataset("tfds:cifar10", data_dir=str(tmp_path), may_download=False)
    with pytest.raises(UserError, match=r"no split 'dev'. It has .*train"):
        open_dataset("tfds:swatches", split="dev", data_dir=folders["tfrecord"])
    with pytest.raises(UserError, match="not of the form"):
        open_dataset("tfds:huggingface:mnist")
    shutil.copytree(folders["tfrecord"], tmp_path, dirs_exist_ok=True)
    shard = next(tmp_path.rglob("*-train.tfrecord-00001*"))
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(UserError, match="cut off"):
        open_dataset("tfds:swatches", data_dir=str(tmp_path))


def tar_of(contents):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.tensorflow
@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs the tfds extra")
def test_the_stock_imagenet_builder_is_run_on_first_use_in_another_process(tmp_path):
    """It downloads nothing, since ImageNet's tars must be fetched by hand."""
    with pytest.raises(UserError, match="circlegan download --source=tfds:imagenet2012"):
        open_dataset("tfds:imagenet2012", 16, data_dir=str(tmp_path))
    photos = [encoded(noise(0, 40)[:30], "JPEG"), encoded(noise(1, 20)[..., 0], "JPEG")]
    classes = {
        f"{name}.tar": tar_of({f"{name}_{i}.JPEG": x for i, x in enumerate(photos)})
        for name in ("n01440764", "n01443537")
    }
    (manual := tmp_path / "downloads" / "manual").mkdir(parents=True, exist_ok=True)
    (manual / "ILSVRC2012_img_train.tar").write_bytes(tar_of(classes))
    (manual / "ILSVRC2012_img_val.tar").write_bytes(tar_of({"ILSVRC2012_val_00000001.JPEG": photos[0]}))
    dataset = open_dataset("tfds:imagenet2012", 16, data_dir=str(tmp_path))
    assert (len(dataset.class_names), dataset.shape, dataset.class_counts[:3]) == (1000, (16, 16, 3), [2, 2, 0])
    assert "goldfish (2)" in dataset.describe() and "tensorflow" not in sys.modules
