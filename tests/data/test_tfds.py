import concurrent.futures
import dataclasses
import importlib.util
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
from helpers import ROOT, circlegan, encoded, noise, tiny_flags
from tfds_sets import write_set

from circlegan_jax import UserError, open_dataset
from circlegan_jax.data import dataset as datasets
from circlegan_jax.data.formats.tfds_opening import Job
from circlegan_jax.data.pixels import images
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.reading import Reading
from circlegan_jax.data.sources import open_source
from circlegan_jax.data.store import conversion
from circlegan_jax.support import files

WRITTEN = {noise(index).tobytes(): index % 3 for index in range(12)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        "array_record": write_set(tmp_path_factory.mktemp("tfds")),
        "tfrecord": str(ROOT / "tests/fixtures/tfrecord"),
    }


def pairs(dataset):
    return [(image.tobytes(), label) for image, label in dataset]


@pytest.mark.parametrize("split", ["train", "train[3:9]"])
def test_both_formats_give_the_same_rows(folders, split):
    first, second = (open_dataset("tfds:swatches", 8, split=split, data_dir=folder) for folder in folders.values())
    assert (
        pairs(first) == pairs(second)
        and first.digest == second.digest
        and first.class_names == ["red", "green", "blue"]
    )
    assert len(first) == (12 if split == "train" else 6) and dict(pairs(first)).items() <= WRITTEN.items()


def test_reading_never_imports_tensorflow_even_where_it_is_installed(folders, tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os; os._exit(9)")
    program = f"""import circlegan_jax
for folder in {list(folders.values())}:
    assert len(list(circlegan_jax.open_dataset("tfds:swatches", data_dir=folder))) == 12"""
    environment = {name: value for name, value in os.environ.items() if name != "EPATH_USE_TF"}
    environment |= {"PYTHONPATH": str(tmp_path), "CIRCLEGAN_CACHE": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_labels_of_minus_one(folders):
    unlabelled = open_dataset("tfds:swatches", split="unlabelled", data_dir=folders["array_record"])
    assert unlabelled.class_names == [] and {label for _, label in unlabelled} == {0}
    with pytest.raises(UserError, match="mixes labelled and unlabelled"):
        open_dataset("tfds:swatches", split="mixed", data_dir=folders["array_record"])


@pytest.fixture
def held(folders, new_cache, monkeypatch):
    """The set as it opens in memory. After that it counts as large, in three shards that cut across TFDS's two."""
    dataset = open_dataset("tfds:swatches", 8, data_dir=folders["array_record"])
    assert dict(pairs(dataset)) == WRITTEN
    new_cache()
    monkeypatch.setattr(datasets, "MEMORY_LIMIT", 0)
    monkeypatch.setattr(conversion, "LEAST_SHARD_BYTES", 5 * 8 * 8 * 3)
    monkeypatch.setattr(conversion, "POLL_SECONDS", 0.01)
    return dataset


@pytest.fixture
def decoded(monkeypatch):
    """The rows of each shard that is converted, and who converted it."""
    found, write_shards = [], conversion.Conversion._write_shards

    def noting(self, folder, mine):
        def between(start, stop):
            found.append((mine.start, start, stop))
            return self.between(start, stop)

        write_shards(dataclasses.replace(self, between=between), folder, mine)

    monkeypatch.setattr(conversion.Conversion, "_write_shards", noting)
    return found


@pytest.mark.parametrize("kind", ["tfrecord", "array_record"])
def test_a_large_set_is_converted_once(folders, held, decoded, kind):
    for _ in range(2):
        large = open_dataset("tfds:swatches", 8, data_dir=folders[kind])
        assert not large.in_memory and pairs(large) == pairs(held) and large.digest == held.digest
    assert sorted(decoded) == [(0, 0, 5), (0, 5, 10), (0, 10, 12)]


def test_with_no_room_array_records_stream_and_tfrecords_are_refused_at_once(folders, held, decoded, monkeypatch):
    monkeypatch.setattr(files, "room", lambda _: 100)
    assert pairs(open_dataset("tfds:swatches", 8, data_dir=folders["array_record"])) == pairs(held)
    with pytest.raises(UserError, match=r"need 2\.30kB, .* has 100B free"):
        open_dataset("tfds:swatches", 8, data_dir=folders["tfrecord"])
    assert not decoded


@pytest.mark.parametrize("command", ["open", "prepare"])
def test_a_flipped_bit_is_named_and_the_conversion_goes_on_once_it_is_mended(folders, held, decoded, tmp_path, command):
    def convert():
        if command == "open":
            return open_dataset("tfds:swatches", 8, data_dir=str(tmp_path / "tfds"))
        circlegan("prepare", "--source=tfds:swatches", f"--data_dir={tmp_path}/tfds", f"--out={tmp_path}/out")
        assert len(list((tmp_path / "out").iterdir())) == 3 + 5
        return open_dataset(tmp_path / "out")

    shard = next(shutil.copytree(folders["tfrecord"], tmp_path / "tfds").rglob("*-train.tfrecord-00001*"))
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-10] + bytes([whole[-10] ^ 1]) + whole[-9:])
    with pytest.raises(UserError, match=f"{shard.name} is cut off or damaged at record 5"):
        convert()
    shard.write_bytes(whole)
    decoded.clear()
    assert pairs(convert()) == pairs(held)
    assert decoded[0] == (0, 10, 12) and len(decoded) == (1 if command == "open" else 1 + 3)  # and the test split


def test_hosts_share_the_conversion_through_a_bucket(folders, held, decoded, bucket, new_cache):
    def host(index, count):
        job = Job(files.resolve("gs://b/run"), index, count)
        return pairs(open_source("tfds:swatches", Target(8), Reading(data_dir="gs://b/tfds"), job))

    bucket.put_tree(ROOT / "tests/fixtures/tfrecord", "tfds")
    with concurrent.futures.ThreadPoolExecutor(2) as hosts:
        assert list(hosts.map(host, (0, 1), (2, 2))) == [pairs(held)] * 2
    assert sorted(decoded) == [(0, 0, 5), (0, 10, 12), (1, 5, 10)] and bucket.writes[-1].endswith("manifest.json")
    new_cache()
    assert host(0, 1) == pairs(held) and len(decoded) == 3


def test_a_host_that_cannot_see_the_first_does_not_wait_for_ever(folders, held, tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "MEETING_SECONDS", 0.05)
    with pytest.raises(UserError, match="All hosts must see one"):
        open_source(
            "tfds:swatches", Target(8), Reading(data_dir=folders["tfrecord"]), Job(files.resolve(tmp_path), 1, 2)
        )


def test_a_damaged_array_record_is_named(folders, tmp_path):
    shard = next(shutil.copytree(folders["array_record"], tmp_path / "copy").rglob("*-train.array_record-00001*"))
    content = bytearray(shard.read_bytes())
    content[400] ^= 1
    shard.write_bytes(content)
    with pytest.raises(UserError, match=r"copy/swatches/1\.0\.0 cannot be read"):
        open_dataset("tfds:swatches", data_dir=str(tmp_path / "copy"))


def test_checking_data_counts_classes_and_room_and_converts_nothing(folders, held, decoded, bucket, data, capsys):
    def check(source, *flags):
        circlegan(*tiny_flags(source), "--check_data", *flags)
        return capsys.readouterr().out

    bucket.put_tree(ROOT / "tests/fixtures/tfrecord", "tfds")
    remote = "--config.data.data_dir=gs://b/tfds"
    assert re.search("12 images.* 3 classes", check("tfds:swatches", remote, "--host_gb=1"))
    assert re.search("36 images.* 3 classes", check(data)) and not decoded
    del bucket.objects["tfds/swatches/1.0.0/swatches-test.tfrecord-00001-of-00002"]
    for arguments, message in [
        (["tfds:swatches", remote, "--host_gb=1e-6"], "GB on each host"),
        (["tfds:swatches", remote, "--config.data.split=test"], "lacks swatches-test.tfrecord-00001"),
        (["tfds:swatches", f"--config.data.data_dir={folders['tfrecord']}", "--host_gb=1"], "data_dir=gs://"),
        (["gs://b/absent", "--host_gb=1"], "does not exist"),
    ]:
        with pytest.raises(UserError, match=message):
            check(*arguments)


def test_a_batch_is_decoded_on_all_cores():
    together = threading.Barrier(images.CORES, timeout=60)
    stacked = images.stack_on_all_cores(lambda row: np.full(2, row + 0 * together.wait()), range(3 * images.CORES))
    assert stacked[:, 0].tolist() == list(range(3 * images.CORES))


def test_refusals(folders, tmp_path):
    with pytest.raises(
        UserError, match=f"(?s)tfds:cifar10 is not prepared in {tmp_path}.*circlegan download --source=tfds:cifar10"
    ):
        open_source("tfds:cifar10", Target(), Reading(data_dir=str(tmp_path)), Job(files.resolve(tmp_path), 0, 2))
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
