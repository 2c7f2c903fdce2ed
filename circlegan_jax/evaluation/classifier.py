"""The classifier behind GAN-train and GAN-test (Shmelkov et al., 2018), and behind the `classifier` extractor."""

import contextlib
import dataclasses
import functools
import math
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import multihost_utils

from circlegan_jax.config.sections import EvaluationSettings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.stream import Stream
from circlegan_jax.evaluation.extractors import Extractor
from circlegan_jax.evaluation.features import stream_features
from circlegan_jax.evaluation.memo import remembered
from circlegan_jax.layers.backend import WITHOUT_TRITON, Backend
from circlegan_jax.layers.convolutions import pool
from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Conv1x1, Conv3x3, Dense, StridedConv
from circlegan_jax.layers.norms import BatchNorm
from circlegan_jax.methods.augment import translation
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import forecasting
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of
from circlegan_jax.support.pausing import pause

STANDING_BATCHES = 32


@dataclasses.dataclass(frozen=True)
class Recipe:
    depth: int
    steps: int

    @property
    def batch_size(self) -> int:
        return 128 if self.depth == 32 else 64

    def changed_by(self, settings: EvaluationSettings) -> "Recipe":
        return Recipe(settings.classifier_depth or self.depth, settings.classifier_steps or self.steps)


PUBLISHED = Recipe(depth=32, steps=64_000)
QUICK = Recipe(depth=8, steps=500)


def recipe_for(settings: EvaluationSettings, images: int) -> Recipe:
    """That of the accuracies. A fitted one passes about twenty times over the real images."""
    fitted = Recipe(QUICK.depth, min(max(round(20 * images // QUICK.batch_size, -2), QUICK.steps), 3000))
    return (PUBLISHED if settings.classifier_schedule == "published" else fitted).changed_by(settings)


class Classifier(nn.Module):
    """A pre-activation ResNet. Images of 64 px or more are pooled after the first conv, to between 32 and 63."""

    depth: int
    num_classes: int
    backend: Backend

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        style = LayerStyle("none", "glorot_relu", self.backend)
        norm = functools.partial(BatchNorm, 1e-5, backend=self.backend)
        x = Conv3x3(16, style, use_bias=False)(images / 128 - 1)
        while min(x.shape[1:3]) >= 64:
            x = pool(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2])
        for width in (16, 32, 64):
            for index in range((self.depth - 2) // 6):
                h = norm()(x)
                if index > 0:
                    h = Conv3x3(width, style, False)(h)
                elif width == 16:
                    x = Conv1x1(width, style, False)(h)
                    h = Conv3x3(width, style, False)(h)
                else:
                    h = jnp.pad(h, ((0, 0), (0, h.shape[1] % 2), (0, h.shape[2] % 2), (0, 0)))
                    x = Conv1x1(width, style, False)(h[:, ::2, ::2])
                    h = StridedConv(width, style, False, size=3)(h)
                x = x + Conv3x3(width, style, False)(norm()(h))
        features = norm()(x).mean((1, 2))
        return features, Dense(self.num_classes, style.linear())(features)


def _augment(key: jax.Array, images: jax.Array) -> jax.Array:
    """A flip, a shift of up to 4 px with zero (mid-grey) fill, and noise of one grey level."""
    flip_key, shift_key, noise_key = jax.random.split(key, 3)
    images = images + jax.random.uniform(noise_key, images.shape)
    images = jnp.where(jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1)), images[:, :, ::-1], images)
    return translation(shift_key, images - 128, reach=4) + 128


def _optimiser(steps: Any) -> optax.GradientTransformation:
    """SGD with momentum 0.9 and weight decay 2e-4. The rate of 0.1 falls tenfold at a half and at three quarters."""
    by_share = optax.piecewise_constant_schedule(0.1, {0.5: 0.1, 0.75: 0.1})  # type: ignore[dict-item]
    return optax.chain(optax.add_decayed_weights(2e-4), optax.sgd(lambda step: by_share(step / steps), momentum=0.9))


@functools.partial(jax.jit, static_argnums=0, compiler_options=WITHOUT_TRITON)
def _step(network: Classifier, params: Any, state: Any, batch: Any, step: int, steps: int) -> tuple[Any, Any]:
    def loss(params: Any) -> jax.Array:
        _, logits = network.apply({"params": params}, _augment(jax.random.key(step), batch[0]))
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    updates, state = _optimiser(steps).update(jax.grad(loss)(params), state, params)
    return optax.apply_updates(params, updates), state


@functools.partial(jax.jit, static_argnums=0, compiler_options=WITHOUT_TRITON)
def _statistics(network: Classifier, params: Any, images: jax.Array) -> Any:
    return network.apply({"params": params}, images, mutable=["statistics"])[1]["statistics"]


def _train(network: Classifier, dataset: Dataset, recipe: Recipe, title: str) -> dict[str, Any]:
    """A batch this small cannot fill a pod, so each host trains on its own devices and all take the first's result."""
    mesh = meshes.make_mesh(jax.local_devices()[: math.gcd(recipe.batch_size, jax.local_device_count())])
    init = jax.jit(
        functools.partial(network.init, mutable=["params"]), compiler_options=network.backend.run_once_options
    )
    params = jax.device_get(init(jax.random.key(0), np.zeros((1, *dataset.shape), np.uint8))["params"])
    params, state = meshes.place((params, _optimiser(recipe.steps).init(params)), meshes.replicated(mesh))
    statistics, total = [], recipe.steps + STANDING_BATCHES
    with contextlib.closing(Stream(dataset, 0, recipe.batch_size).batches(0, total)) as batches:
        for step, (images, labels) in enumerate(forecasting(batches, title, total, "step")):
            batch = jax.device_put((images[0], labels[0]), meshes.split(mesh))
            pause()
            if step < recipe.steps:
                params, state = _step(network, params, state, batch, step, recipe.steps)
            else:  # A running mean would lag far behind on a short schedule.
                statistics.append(jax.device_get(_statistics(network, params, batch[0])))
    variables = {
        "params": jax.device_get(params),
        "statistics": jax.tree.map(lambda *all: np.mean(all, 0), *statistics),
    }
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(variables)):
        raise UserError(f"{title}: its weights turned non-finite, so there is no score.")
    return multihost_utils.broadcast_one_to_all(variables) if jax.process_count() > 1 else variables


def trained_classifier(dataset: Dataset, recipe: Recipe, of_what: str = "") -> Extractor:
    """One of real data alone is trained once, and cached. For any other, `of_what` says what it learns from."""
    network = Classifier(recipe.depth, len(dataset.class_names), Backend.detect("float32"))
    key = ("classifier", dataset.pixel_digest, recipe)
    if not of_what:
        variables = remembered(key, lambda: _train(network, dataset, recipe, "Classifier of real images"))
    else:
        variables = _train(network, dataset, recipe, f"Classifier of {of_what}")
    digest, apply = digest_of(*jax.tree.leaves(variables)), cast(Any, network.apply)
    return Extractor("classifier", "_classifier", digest, "none", variables, apply)


def accuracy(classifier: Extractor, dataset: Dataset) -> float:
    """In percent, as the papers give it."""
    batches = stream_features(classifier, dataset, "Classifying")
    return 100 * float(np.concatenate([np.asarray(logits).argmax(1) == labels for _, logits, labels in batches]).mean())
