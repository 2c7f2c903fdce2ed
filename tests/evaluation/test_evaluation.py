import functools
import hashlib
import http.server
import json
import os
import pickle
import shutil
import signal
import threading

import numpy as np
import pytest
import scipy.linalg
from helpers import ROOT, circlegan, kept_steps, metrics, tiny_config, write_npz
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import entropy

from circlegan_jax import Stopped, UserError, load, open_dataset, train
from circlegan_jax.evaluation import classifier, features, inception, neighbours, weights
from circlegan_jax.evaluation import metrics as formulas
from circlegan_jax.evaluation.evaluator import Evaluator, Scores
from circlegan_jax.evaluation.extractors import Extractor
from circlegan_jax.evaluation.torch_files import load_state_dict
from circlegan_jax.support import files

EVERY_METRIC = "fid,is,kid,precision,recall,density,coverage,class_fid,gan_train,gan_test"


def cloud(seed, count=60, width=5):
    random = np.random.default_rng(seed)
    return (random.normal(size=(count, width)) @ random.normal(size=(width, width)) + 3).astype(np.float32)


def moments(rows):
    return rows.mean(0, np.float64), np.cov(rows.T)


@pytest.mark.parametrize("seed", range(3))
def test_fid_matches_the_matrix_root(seed):
    (m1, s1), (m2, s2) = moments(a := cloud(seed)), moments(b := cloud(seed + 9, 40))
    expected = np.square(m1 - m2).sum() + np.trace(s1 + s2 - 2 * scipy.linalg.sqrtm(s1 @ s2).real)
    assert formulas.frechet_distance(m1, s1, m2, s2) == pytest.approx(expected, rel=1e-8)
    assert formulas.frechet_distance_of_rows(a, b) == pytest.approx(expected, rel=1e-8)


def test_fid_of_few_collapsed_or_equal_sets():
    few, collapsed = cloud(0, 2, 200), np.ones((5, 200))
    assert 0 <= formulas.frechet_distance(*moments(few), *moments(few)) < 1e-8
    expected = np.square(few.mean(0) - 1).sum() + few.var(0, ddof=1).sum()
    assert formulas.frechet_distance(*moments(few), *moments(collapsed)) == pytest.approx(expected, rel=1e-5)


def test_inception_score():
    p = softmax(cloud(0, 100).astype(float), axis=1)[np.random.RandomState(2020).permutation(100)].reshape(10, 10, 5)
    scores = np.exp(entropy(p, p.mean(1, keepdims=True), axis=2).mean(1))
    assert formulas.inception_score(cloud(0, 100)) == pytest.approx((scores.mean(), scores.std()))


def test_kid_matches_a_double_loop():
    x, y = cloud(0, 12).astype(float), cloud(1, 12).astype(float)
    within = [(a[i] @ a[j] / 5 + 1) ** 3 for a in (x, y) for i, j in np.ndindex(12, 12) if i != j]
    assert formulas.kernel_distance(x, y)[0] == pytest.approx(2 * np.mean(within) - 2 * ((x @ y.T / 5 + 1) ** 3).mean())


def test_neighbour_metrics_match_whole_distance_matrices(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 4)
    real, fake = cloud(0, 70), cloud(0, 70)[:45] + 0.6 * (cloud(1, 45) - 3)
    real_radii, fake_radii = (np.sort(cdist(x, x), 1)[:, 5] for x in (real, fake))
    inside = cdist(real, fake) < real_radii[:, None]
    assert neighbours.neighbour_metrics(real, fake) == pytest.approx(
        {
            "precision": inside.any(0).mean(),
            "recall": (cdist(real, fake) < fake_radii).any(1).mean(),
            "density": inside.sum(0).mean() / 5,
            "coverage": inside.any(1).mean(),
            "nearest": np.median(cdist(fake, real).min(1)) / np.median(np.sort(cdist(real, real), 1)[:, 1]),
            "with_no_radius": 0,
        }
    )
    assert neighbours.neighbour_metrics(real, real[:1].repeat(9, 0))["recall"] == 0


@pytest.mark.parametrize("batch_size", [1, 16, 100])
def test_moments_span_all_images_while_kept_rows_are_bounded(data, monkeypatch, batch_size):
    monkeypatch.setattr(features, "MAX_KEPT", 20)
    corner = Extractor("corner", "", "", "", {}, lambda _, images: (images[:, 0, 0] + 1e6, None))
    found, saved = features.extract(corner, open_dataset(data), "", batch_size=batch_size), np.load(data)
    rows = saved["images"][:, 0, 0] + 1e6
    np.testing.assert_allclose(found.mean, rows.mean(0), rtol=1e-12)
    np.testing.assert_allclose(found.covariance, np.cov(rows.T), rtol=1e-9)
    assert len(found.values) == 20 and np.array_equal((found.values[:, 0] - 1e6) // 60, found.labels)


def test_the_inception_resize_has_no_half_pixel_shift():
    ramp = np.arange(32, dtype=np.float32)
    resized = inception.resize((ramp[:, None] * 100 + ramp)[None, :, :, None])[0, :, :, 0]
    positions = np.minimum(np.arange(299) * 32 / 299, 31)
    np.testing.assert_allclose(resized, positions[:, None] * 100 + positions, atol=1e-2)


@pytest.mark.parametrize("kind", ["legacy", "zip"])
def test_files_that_pytorch_wrote(kind):
    state = load_state_dict(ROOT / "tests" / "fixtures" / f"torch_{kind}.pth")
    whole = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.testing.assert_equal(state, {"whole": whole, "view": whole[1].T, "count": 7})


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="mkdir, which is no part of a state dict"):
        load_state_dict(tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()


def test_a_download_is_kept_only_if_its_checksum_is_right(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, checksum = f"http://127.0.0.1:{server.server_port}/w.pth", hashlib.sha256(b"weights").hexdigest()
        (tmp_path / "w.pth").write_bytes(b"weig")
        with pytest.raises(UserError, match=r"(?s)SHA-256.*--extractor_weights"):
            weights.download(url, checksum)
        assert not list(files.cache_dir("weights").iterdir())
        (tmp_path / "w.pth").write_bytes(b"weights")
        weights.download(url, checksum)
        server.shutdown()
    assert weights.download(url, checksum).read_bytes() == b"weights"


def evaluate(tmp_path, *flags):
    circlegan(
        "evaluate",
        "--extractor=classifier",
        "--classifier_steps=30",
        "--classifier_depth=8",
        f"--out={tmp_path / 's.json'}",
        *flags,
    )
    scores = json.loads((tmp_path / "s.json").read_text())
    return scores, scores.pop("protocol")


@pytest.mark.slow
def test_a_run_and_the_files_it_saved_score_the_same(run, data, tmp_path):
    direct, protocol = evaluate(tmp_path, f"--workdir={run}", "--num=33", f"--metrics={EVERY_METRIC}", "--weights=raw")
    assert list(direct) == [name + "_classifier" * (not name.startswith("gan")) for name in EVERY_METRIC.split(",")]
    assert (protocol["weights"], protocol["images"], protocol["split"], protocol["test_images"]) == ("raw", 33, None, 3)
    for out in (tmp_path / "pngs", tmp_path / "a.npz"):
        circlegan("sample", f"--workdir={run}", "--num=33", "--weights=raw", f"--out={out}")
        saved, _ = evaluate(
            tmp_path, f"--images={out}", f"--reference={data}", f"--metrics={EVERY_METRIC}", "--batch_size=5"
        )
        assert saved == pytest.approx(direct, rel=1e-4)


def test_real_images_score_well_and_wrong_labels_do_not(data, tmp_path):
    flags = f"--reference={data}", "--metrics=fid,class_fid,gan_train,gan_test"
    same, protocol = evaluate(tmp_path, f"--images={data}", *flags)
    assert same == pytest.approx(
        {"fid_classifier": 0, "class_fid_classifier": 0, "gan_train": 100, "gan_test": 100}, abs=1e-6
    )
    assert "biased" in protocol["note"] and "held out" in protocol["test_set"]
    renamed = write_npz(tmp_path / "b.npz", class_names=np.roll(np.load(data)["class_names"], 1))
    wrong, _ = evaluate(tmp_path, f"--images={renamed}", *flags)
    assert (
        wrong["gan_test"] == wrong["gan_train"] == 0 and wrong["fid_classifier"] < 1e-6 < wrong["class_fid_classifier"]
    )


def test_cached_statistics_follow_the_content(data, tmp_path, monkeypatch):
    reference = shutil.copy(data, tmp_path / "reference.npz")
    flags = f"--images={data}", f"--reference={reference}", "--metrics=fid"
    first, _ = evaluate(tmp_path, *flags)
    with monkeypatch.context() as patch:
        patch.setattr(classifier, "_train", None)
        assert evaluate(tmp_path, *flags)[0] == first
    write_npz(reference, seed=1)
    assert evaluate(tmp_path, *flags)[0]["fid_classifier"] > 1e-5 > first["fid_classifier"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--metrics=recall", "--num=5"], "recall needs 6 or more images"),
        (["--metrics=fid,is", "--num=9"], "is needs 10"),
        (["--metrics=class_fid", "--num=4"], "2 or more images of a class"),
        (["--metrics=fdi"], "must be one of fid, is"),
        (["--extractor=dinov2_small", "--metrics=is"], "no Inception Score"),
        (["--extractor_weights=absent.pth"], "absent.pth, do not exist"),
        ([f"--extractor_weights={ROOT / 'tests/fixtures/torch_zip.pth'}"], "does not hold the weights of inception"),
    ],
)
def test_refusals_come_before_any_work(finished_run, monkeypatch, flags, message):
    monkeypatch.setattr(features, "stream_features", None)
    monkeypatch.setattr(weights, "download", None)
    with pytest.raises(UserError, match=message):
        circlegan("evaluate", f"--workdir={finished_run}", *flags)


def test_missing_weights_stop_a_run_before_it_trains(data, tmp_path):
    with pytest.raises(UserError, match="do not exist"):
        train(tiny_config(data, evaluation__every=3, evaluation__extractor_weights="absent.pth"), tmp_path)
    assert not (tmp_path / "metrics.jsonl").exists()


def test_training_keeps_the_best_checkpoint_across_a_resume(data, tmp_path, monkeypatch):
    interruptions = [4]

    def scripted(_, model):
        if model.step in interruptions:
            interruptions.clear()
            signal.raise_signal(signal.SIGINT)
        return Scores({"fid_classifier": abs(model.step - 4.0)}, {"step": model.step})

    monkeypatch.setattr(Evaluator, "score_model", scripted)
    scoring = {"evaluation__every": 2, "evaluation__extractor": "classifier", "evaluation__classifier_steps": 4}
    with pytest.raises(Stopped):  # A signal does not wait for a scoring, which is done again on resuming.
        train(tiny_config(data, keep_last=1, keep_older=0, **scoring), tmp_path)
    assert kept_steps(tmp_path) == [2, 4]
    for steps in (6, 8):
        train(tiny_config(data, steps=steps, keep_last=1, keep_older=0, **scoring), tmp_path)
    assert kept_steps(tmp_path) == [4, 8] and load(tmp_path, "best").step == 4
    assert [row["fid_classifier"] for row in metrics(tmp_path) if row["step"] != 3] == [2, 0, 2, 4]
