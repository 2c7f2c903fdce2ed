"""The real gcsfs, against a stand-in for Cloud Storage."""

import numpy as np
import pytest
from helpers import circlegan, encoded, kept_steps, noise, write_npz, write_tree

from circlegan_jax import UserError, open_dataset
from circlegan_jax.data.store import cache
from circlegan_jax.support import files


def test_data_is_prepared_into_a_new_folder_and_copied_back_once(bucket, data):
    bucket.put("set/", b"")
    circlegan("prepare", f"--source={data}", "--out=gs://b/set")
    assert bucket.writes[-2:] == ["set/manifest.json", "set/reals.png"]
    np.testing.assert_equal(list(open_dataset("gs://b/set")), list(open_dataset(data)))
    bucket.downloads.clear()
    assert len(open_dataset("gs://b/set")) == 36 and not bucket.downloads
    with pytest.raises(UserError, match="not empty"):
        circlegan("prepare", f"--source={data}", "--out=gs://b/set")


def test_a_single_file_is_copied_again_when_it_changes(bucket, tmp_path):
    for count in (3, 6):
        bucket.put("set.npz", write_npz(tmp_path / "set.npz", count).read_bytes())
        assert len(open_dataset("gs://b/set.npz")) == count


def test_a_folders_placeholder_is_not_its_child(bucket, tmp_path):
    write_tree(
        tmp_path, {f"{name}/{index}.png": encoded(noise(index)) for name in ("cats", "pets") for index in (0, 1)}
    )
    bucket.put_tree(tmp_path, "pets")
    assert [path.name for path in files.children(files.resolve("gs://b/pets"))] == ["cats", "pets"]
    assert [path.name for path in files.children(files.resolve("gs://b/pets/cats"))] == ["0.png", "1.png"]
    assert open_dataset("gs://b/pets").digest == open_dataset(tmp_path).digest


def test_a_step_that_another_machine_saves_is_seen(bucket):
    for step in (1, 2):
        bucket.put(f"run/checkpoints/{step}/meta/metadata", b"{}")
        assert step not in kept_steps("gs://b/run")
        bucket.put(f"run/checkpoints/{step}/commit_success.txt", b"")
        assert kept_steps("gs://b/run")[-1] == step


def test_a_copy_checks_the_room_and_goes_on_where_it_stopped(bucket, monkeypatch):
    for name in "abc":
        bucket.put(f"big/{name}", name.encode() * 100)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"gs://b/big need .* CIRCLEGAN_CACHE"):
        patch.setattr(files, "room", lambda _: 299)
        cache.local_copy(files.resolve("gs://b/big"))
    assert not bucket.downloads

    local = cache.local_copy(files.resolve("gs://b/big"))
    (local / "b").rename(local / f".{'0' * 32}.partial")
    bucket.downloads.clear()
    monkeypatch.setattr(files, "room", lambda _: 100)
    cache.local_copy(files.resolve("gs://b/big"))
    assert set(bucket.downloads) == {"big/b"}
    assert {path.name: path.read_text() for path in local.iterdir()} == {name: name * 100 for name in "abc"}


def test_an_upload_that_fails_part_way_leaves_no_object(bucket):
    bucket.bytes_allowed = 68 << 20
    with pytest.raises(OSError, match="Forbidden"):
        files.write_bytes("gs://b/shard", bytes(70 << 20))
    assert bucket.uploads[0][1] and not bucket.objects
