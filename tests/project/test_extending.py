"""The files of docs/extending.md, as a user would save and run them."""

import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT, TINY, circlegan, flat, metrics, saved_leaves

from circlegan_jax import UserError, export, load, load_config, train
from circlegan_jax.methods import Regulariser, Update, Verdict

FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL))
SHORT = {name: value for name, value in TINY.items() if "widths" not in name} | {"log_every": 1, "steps": 4}


@pytest.fixture
def config(tmp_path, data):
    def saved(name, **fields):
        (tmp_path / name).write_text(FILES[name])
        widths = {} if name == "networks.py" else TINY
        return load_config(tmp_path / name, widths | SHORT | {"data.source": str(data), **fields})

    return saved


def in_new_process(*arguments, **environment):
    command = [sys.executable, ROOT / "main.py", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def without_last_checkpoint(workdir):
    """As a kill after the checkpoint of step 3 would leave it. Returns what the unbroken run ended with."""
    ending = saved_leaves(workdir)
    (workdir / "checkpoints" / "4").rename(workdir / "aside")
    return ending


@pytest.mark.slow
def test_a_loss_of_ones_own(config, tmp_path):
    fields = {"discriminator.updates": 1, "discriminator.flat_blocks": 1, "loss.real_target": 1000}
    train(config("lsgan.py", steps=1, **fields), tmp_path / "run")
    (row,) = metrics(tmp_path / "run")
    assert row["loss_g"] == pytest.approx((row["score_fake"] - 1000) ** 2 / 2, rel=0.01)
    assert row["loss_d"] == pytest.approx((row["score_real"] - 1000) ** 2 / 2, rel=1e-4)
    assert load(tmp_path / "run").config["loss"] == {"name": "least_squares", "real_target": 1000.0}


def test_r1_and_r2_are_the_mean_squared_slopes(config):
    config("r1_r2.py")
    real, fake = np.random.default_rng(0).normal(size=(2, 5, 4, 4, 3)).astype(np.float32)
    verdict = Verdict(jnp.zeros(5))

    def judge(images, *_):
        return Verdict((images**3).sum((1, 2, 3)))

    update = Update(real, fake, verdict, verdict, judge, {}, jax.random.key(0), {})
    terms = Regulariser.registry["r1_r2"](gamma=4.0).discriminator_terms(update)
    expected = {name: 2 * np.square(3 * x**2).sum((1, 2, 3)).mean() for name, x in (("r1", real), ("r2", fake))}
    assert terms == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_regulariser_follows_its_schedule_and_resumes_from_the_stored_config(config, tmp_path):
    run, fields = tmp_path / "run", {"discriminator.updates": 1, "discriminator.flat_blocks": 1}
    schedule = {"schedules.regularisers.r1_r2.gamma.to": 0, "schedules.regularisers.r1_r2.gamma.end": 0.75}
    train(config("r1_r2.py", **fields, **schedule), run)
    assert [row["loss_d_r1"] > 0 and row["loss_d_r2"] > 0 for row in metrics(run)] == [True, True, True, False]
    ending = without_last_checkpoint(run)

    elsewhere = {"CIRCLEGAN_CACHE": str(tmp_path / "another user")}
    refused = in_new_process(f"--config={run / 'config.json'}", **elsewhere)
    assert refused.returncode == 1 and "r1_r2.py. For a class of your own, give its file as --code" in refused.stderr
    resumed = in_new_process(f"--config={run / 'config.json'}")
    assert "Resuming from step 3" in resumed.stdout, resumed.stderr
    np.testing.assert_equal(saved_leaves(run), ending)
    named = in_new_process(f"--config={run / 'config.json'}", f"--code={tmp_path / 'r1_r2.py'}", **elsewhere)
    assert "has finished" in named.stdout


@pytest.mark.slow
def test_networks_of_ones_own_train_resume_sample_and_export(config, tmp_path):
    run = tmp_path / "run"
    train(config("networks.py", **{"generator.hidden": 16}), run)
    earlier, ending = saved_leaves(run, 3), without_last_checkpoint(run)
    moved = {name.split("/")[1] for name in ending if "/" in name and np.any(earlier[name] != ending[name])}
    assert {"params", "batch_stats"} <= moved and "frozen" not in moved
    assert any("frozen" in name for name in ending) and not any("adam" in n and "filters" in n for n in ending)
    assert in_new_process(f"--config={run / 'config.json'}").returncode == 0
    np.testing.assert_equal(saved_leaves(run), ending)

    model = export(run, tmp_path / "export", discriminator=True)
    assert in_new_process("sample", f"--workdir={tmp_path / 'export'}", f"--out={tmp_path / 'a.npz'}").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["images"][:5], model.sample(5))
    program = jax.export.deserialize(bytearray((tmp_path / "export" / "generator.jaxexport").read_bytes()))
    ends = model.interpolate(model.latents(2), frames=3)[::2]
    np.testing.assert_allclose((program.call(model.latents(2), model.labels(2)) + 1) * 127.5, ends, atol=1)
    circlegan("report", f"--workdir={run}")
    with pytest.raises(UserError, match="takes no frozen_blocks"):
        train(config("networks.py", finetune_from=str(run), **{"discriminator.frozen_blocks": 1}), tmp_path / "tuned")


@pytest.mark.slow
def test_a_regularisers_own_values_are_updated_logged_saved_and_used(config, tmp_path):
    train(config("fading_noise.py", **{"regularisers.fading_noise.decay": 0.5}), run := tmp_path / "run")
    assert [row["fading_noise_level"] for row in metrics(run)] == pytest.approx([0.3 / 2**n for n in (1, 2, 3, 4)])
    assert saved_leaves(run)["discriminator/method/fading_noise/level"] == pytest.approx(0.3 / 16)
    train(
        config("fading_noise.py", **{"regularisers.fading_noise.decay": 0.5, "regularisers.fading_noise.start": 0}),
        tmp_path / "none",
    )
    assert np.any(flat(load(run).variables) != flat(load(tmp_path / "none").variables))
