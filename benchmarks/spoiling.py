"""Asks whether a run's D would pay G to spoil a few samples.

    python -m benchmarks.spoiling WORKDIR [PICTURE]

D is frozen. Three fakes of a batch of 64 are changed, pixel by pixel, down the gradient that G would get. That is done
once for each value of `head.hold`, and the picture has a row for each.
"""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax

import circlegan_jax
from circlegan_jax.config.settings import Settings
from circlegan_jax.data import grids
from circlegan_jax.layers.backend import Backend
from circlegan_jax.models.sampling import Model, to_uint8
from circlegan_jax.training.gan import GAN, Inputs

BATCH, CHANGED, STEPS = 64, 3, 300
HOLDS = ((), ("rms",), ("norms",), ("rms", "norms"))


def spoilt(model: Model, reals: circlegan_jax.Dataset, hold: tuple[str, ...]) -> tuple[np.ndarray, float, float]:
    """The changed images, and the other fakes' mean lag behind the reals' scores, before and after."""
    settings = Settings.from_dict(model.config | {"head": model.config["head"] | {"hold": hold}})
    gan, d = GAN(settings, Backend.detect("float32")), jax.device_put(model.read_discriminator())
    images, labels = reals.read(reals.even_rows(BATCH))
    z, real = model.latents(BATCH), images.astype(np.float32) / 127.5 - 1
    inputs, fakes = Inputs(z, labels, jax.random.key(0), real, labels), model.generator(z, labels)  # type: ignore[arg-type]

    def loss(before_tanh: jax.Array, step: int) -> tuple[jax.Array, jax.Array]:
        noised = dataclasses.replace(inputs, key=jax.random.key(step))
        on_real, on_fake, _ = gan.judge(d, noised, fakes.at[:CHANGED].set(jnp.tanh(before_tanh)), for_g=True)
        assert on_real is not None
        terms = settings.loss.generator(on_real.for_generator(), on_fake.for_generator())
        return terms["adversarial"] + terms["class"], on_real.score.mean() - on_fake.score[CHANGED:].mean()

    pixels, adam, lags = jnp.arctanh(0.999 * fakes[:CHANGED]), optax.adam(0.05), []
    slopes_of, moments = jax.jit(jax.grad(loss, has_aux=True)), adam.init(pixels)
    for step in range(-20, STEPS):  # The first rounds only measure, under different dropout.
        slopes, lag = slopes_of(pixels, step + 20)
        lags.append(float(lag))
        if step >= 0:
            change, moments = adam.update(slopes, moments)
            pixels += change  # type: ignore[operator]
    return np.asarray(to_uint8(jnp.tanh(pixels))), float(np.mean(lags[:20])), float(np.mean(lags[-20:]))


def main(workdir: str, picture: str = "") -> None:
    circlegan_jax.tune_process()
    model, rows = circlegan_jax.load(workdir, weights="raw"), {}
    data = model.config["data"]
    reals = circlegan_jax.open_dataset(data["source"], data["image_size"], data["channels"])
    for hold in HOLDS:
        images, before, after = spoilt(model, reals, hold)
        rows[title := f"held: {', '.join(hold) or 'nothing'}"] = list(images)
        saturated = np.mean((images < 13) | (images > 242))
        print(f"{title:18} {saturated:4.0%} saturated; the other fakes' lag goes from {before:.2f} to {after:.2f}")
    if picture:
        grids.save_image(grids.table(list(rows.values()), list(rows)), picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
