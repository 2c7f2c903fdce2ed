"""A trained model, as users hold it."""

import dataclasses
import functools
import io
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from PIL import Image

from circlegan_jax.data import grids
from circlegan_jax.data.classes import Classes, class_indices, readable
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.pixels.images import Target, to_pixels
from circlegan_jax.models.design import Design, draw_known
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support import schema
from circlegan_jax.support.console import forecasting
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.sizes import size_of

if TYPE_CHECKING:
    from circlegan_jax.models.critic import Critic
    from circlegan_jax.models.projection import Projection

LEAST_KEPT = 0.01
# Each device always draws this many images at a time. Another shape could round otherwise, and change image i.
CHUNK = 32


def to_uint8(images: jax.Array) -> jax.Array:
    return jnp.round((jnp.clip(images, -1, 1) + 1) * 127.5).astype(jnp.uint8)


@functools.partial(jax.jit, static_argnums=0)
def _render(design: Design, variables: Any, z: jax.Array, labels: jax.Array) -> jax.Array:
    return to_uint8(design.module.apply(variables, z, labels))  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnums=0)
def _latents(size: int, seed: jax.Array, indices: jax.Array, truncation: float | None) -> jax.Array:
    def one(index: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed), index)
        if truncation is None:
            return jax.random.normal(key, (size,))
        return jax.random.truncated_normal(key, -truncation, truncation, (size,))

    return jax.vmap(one)(indices)


def padded(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (np.resize(rows[start : start + size], (size, *rows.shape[1:])) for start in range(0, len(rows), size))


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A trained generator, as `load` returns it. Image i depends only on the weights, the seed and its class."""

    config: dict[str, Any] = dataclasses.field(repr=False)
    variables: dict[str, Any] = dataclasses.field(repr=False)  # by Flax collection
    data_class_names: list[str] = dataclasses.field(repr=False)
    step: int
    weights: str  # "averaged" or "raw"
    path: str = ""  # the run or the export that it was loaded from
    # Reads D's variables, which are empty if the source holds none.
    read_discriminator: Callable[[], dict[str, Any]] = dataclasses.field(default=dict, repr=False)

    @functools.cached_property
    def design(self) -> Design:
        """The generator's family, with the size and the classes that it was built for."""
        return Design.of(self.config)

    @property
    def module(self) -> nn.Module:
        """The Flax module that `variables` belong to."""
        return self.design.module

    @property
    def class_names(self) -> list[str]:
        """Empty for an unconditional generator."""
        return self.data_class_names if self.design.family.uses_labels and self.design.setup.num_classes else []

    @property
    def latent_size(self) -> int:
        """The length of z."""
        return self.design.family.latent_size

    def generator(self, z: ArrayLike, labels: ArrayLike | None = None) -> jax.Array:
        """A pure function to float32 images in [-1, 1]. `labels` has indices (n,) or class weights (n, classes)."""
        if labels is None and self.class_names:
            raise UserError("This model is conditional, so its generator needs labels.")
        labels = jnp.zeros(jnp.shape(z)[:1], jnp.int32) if labels is None else labels
        if self.class_names and isinstance(labels, np.ndarray | list | tuple) and np.ndim(labels) == 1:
            class_indices(np.unique(labels).tolist(), self.class_names)  # It refuses those that are out of range.
        return draw_known(self.module, self.variables, jnp.asarray(z), jnp.asarray(labels), len(self.class_names))

    def latents(self, num: int | np.ndarray, seed: int = 0, truncation: float | None = None) -> np.ndarray:
        """Those of the first `num` images, or of an array of image numbers. `truncation` keeps them within +-t."""
        seed = schema.checked(seed, schema.Seed, "seed")
        if truncation is not None and not truncation > 0:
            raise UserError(f"truncation must be above 0, not {truncation}.")
        indices = num if isinstance(num, np.ndarray) else np.arange(schema.checked(num, schema.PositiveInt, "num"))
        parts = (_latents(self.latent_size, np.uint32(seed), part, truncation) for part in padded(indices, 256))
        z = np.concatenate(list(parts))[: len(indices)]
        if truncation and self.design.family.code_size:  # The first number picks a mode, and none may be lost.
            z[:, 0] = self.latents(indices, seed)[:, 0]
        return z

    def labels(self, num: int, classes: Classes = None) -> np.ndarray:
        """Cycles through `classes` (names or indices; all by default) in order."""
        return np.resize(np.array(class_indices(classes, self.class_names), np.int32), num)

    def titles(self, labels: np.ndarray) -> list[str]:
        """The labels' names as a picture shows them. An unconditional model has none."""
        return [readable(self.class_names[label]) for label in labels if self.class_names]

    def sample(
        self, num: int, classes: Classes = None, seed: int = 0, truncation: float | None = None, keep: float = 1
    ) -> np.ndarray:
        """`num` uint8 NHWC images.

        They cycle through `classes`, given as names or indices (all by default). `truncation` keeps the latents within
        plus or minus that value, which trades variety for quality. With a `keep` below 1, it draws num / keep and
        returns those of each class that D finds most real.
        """
        return self.as_dataset(num, classes, seed, truncation, keep).read(np.arange(num))[0]

    def grid(self) -> Image.Image:
        """A picture of samples, with a row for each of up to ten classes. The latents are always the same."""
        classes = grids.shown_classes(len(self.class_names)) or None
        num = grids.GRID_COLUMNS * len(classes or range(grids.GRID_COLUMNS))
        return grids.labelled_grid(self.sample(num, classes), self.labels(num, classes), self.class_names)

    def _repr_png_(self) -> bytes:
        self.grid().save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    def embed(self, images: ArrayLike, classes: Classes = None) -> np.ndarray:
        """Where D puts each uint8 NHWC image: under the circle head, a unit vector on the sphere of its class.

        Other heads give the trunk's embedding. `classes` are taken in turn; left out, D picks each image's own.
        """
        return self._critic(*self._inputs(images, classes))[0]

    def realness(self, images: ArrayLike, classes: Classes = None) -> np.ndarray:
        """How real D finds each image, whatever others come with it. The arguments are those of `embed`.

        Under the circle head it runs from -1 at a pole to 0 on the great circle. Other heads give their score.
        Stripes, noise and blank images are told by their texture, and put below the model's least real sample.
        """
        return self._critic(*self._inputs(images, classes))[1]

    def project(self, images: ArrayLike, classes: Classes = None, steps: int = 400, seed: int = 0) -> "Projection":
        """The latents and labels whose samples come nearest to uint8 NHWC `images`, by their pixels.

        `classes` are taken in turn. Left out, they are searched for too.
        """
        from circlegan_jax.models.projection import project

        return project(self, *self._inputs(images, classes), schema.checked(steps, schema.PositiveInt, "steps"), seed)

    def _inputs(self, images: ArrayLike, classes: Classes) -> tuple[np.ndarray, np.ndarray | None]:
        """Images of another size or kind are fitted as training data is."""
        pixels, (height, width, channels) = np.asarray(images), self.design.setup.image_shape
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] > 4 or not pixels.size:
            raise UserError(
                f"The images must be uint8 (n, height, width, channels), not {pixels.dtype} {pixels.shape}."
            )
        if pixels.shape[1:] != (height, width, channels):
            pixels = np.stack([to_pixels(image, Target(size_of(height, width), channels)) for image in pixels])
        return pixels, None if classes is None else self.labels(len(pixels), classes)

    @functools.cached_property
    def _critic(self) -> "Critic":
        from circlegan_jax.models.critic import Critic

        if not (variables := self.read_discriminator()):
            raise UserError("This needs the discriminator. Load the run, or an export made with --discriminator.")
        return Critic.of(self, variables)

    def from_latents(self, latents: ArrayLike, classes: Classes = None) -> np.ndarray:
        """uint8 NHWC images of your own latents, of shape (n, latent_size)."""
        z = np.asarray(latents, np.float32)
        if z.ndim != 2 or z.shape[1] != self.latent_size or not len(z):
            raise UserError(f"The latents must have shape (n, {self.latent_size}), not {z.shape}.")
        return self.render(z, self.labels(len(z), classes))

    def interpolate(self, latents: ArrayLike, classes: Classes = None, frames: int = 8) -> np.ndarray:
        """A path through the latents and their classes, with `frames` images from each to the next, ends included."""
        z = np.asarray(latents, np.float32)
        if z.ndim != 2 or z.shape[1] != self.latent_size or len(z) < 2 or frames < 2:
            raise UserError(f"A path needs 2 or more latents of size {self.latent_size}, and 2 or more frames.")
        # Row f of `blend` has each stop's weight in frame f.
        times = np.linspace(0, len(z) - 1, (len(z) - 1) * (frames - 1) + 1, dtype=np.float32)
        blend = np.maximum(1 - np.abs(times[:, None] - np.arange(len(z), dtype=np.float32)), 0)
        path = blend @ z
        # A straight line passes through short latents that G never saw, so the lengths are blended too.
        path *= (blend @ np.linalg.norm(z, axis=1) / np.maximum(np.linalg.norm(path, axis=1), 1e-12))[:, None]
        one_hot = np.eye(len(self.class_names) or 1, dtype=np.float32)[self.labels(len(z), classes)]
        weights = blend @ one_hot
        return self.render(path, weights if self.design.family.blends_classes else weights.argmax(1))

    def render(self, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """uint8 images, drawn on all of this process's devices."""
        mesh, variables = self._on_devices
        chunks = zip(padded(z, CHUNK * mesh.size), padded(labels, CHUNK * mesh.size), strict=True)
        parts = [_render(self.design, variables, *jax.device_put(chunk, meshes.split(mesh))) for chunk in chunks]
        return np.concatenate(parts)[: len(z)]

    @functools.cached_property
    def _on_devices(self) -> tuple[jax.sharding.Mesh, Any]:
        mesh = meshes.make_mesh(jax.local_devices())
        return mesh, meshes.place(self.variables, meshes.replicated(mesh))

    def as_dataset(
        self, num: int, classes: Classes = None, seed: int = 0, truncation: float | None = None, keep: float = 1
    ) -> Dataset:
        """The images of `sample`, drawn when they are read, so that any number fits in memory."""
        labels = self.labels(schema.checked(num, schema.PositiveInt, "num"), classes)
        self.latents(1, seed, truncation)  # Refuses bad values now rather than at the first read.
        if not LEAST_KEPT <= keep <= 1:
            raise UserError(f"keep is the share of samples to keep, from {LEAST_KEPT} to 1, not {keep}.")
        numbers = np.arange(num) if keep == 1 else self._most_real(labels, seed, truncation, keep)

        def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.render(self.latents(numbers[rows], seed, truncation), labels[rows]), labels[rows]

        return Dataset(read, num, self.design.setup.image_shape, self.class_names, "", labels)

    def _most_real(self, labels: np.ndarray, seed: int, truncation: float | None, keep: float) -> np.ndarray:
        """An image number for each label. A class competes only with itself, so the shares stay as they were asked."""
        critic, named = self._critic, labels if self.class_names else None
        candidates = self.as_dataset(round(len(labels) / keep), named, seed, truncation)
        chunks = forecasting(candidates.chunks(256), "Judging samples", -(-len(candidates) // 256))
        realness = np.concatenate([critic(images, None if named is None else drawn)[1] for images, drawn in chunks])
        order, numbers = np.argsort(-realness, kind="stable"), np.empty(len(labels), int)
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
            numbers[labels == label] = np.sort(order[candidates.labels[order] == label][:count])
        return numbers
