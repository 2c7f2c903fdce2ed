"""Small critics on an image's pixels and on a frozen ResNet's features of it, after Projected GAN (Sauer et al., 2021).

Each critic judges every patch of a coarse grid, and is told the code of the real image that the picture should be like.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.layers import Backend, Dense, LayerStyle
from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.convolutions import matmul
from circlegan_jax.layers.frozen_convolutions import to_cells
from circlegan_jax.networks import codes, frozen_resnet
from circlegan_jax.networks.base import Setup, TrunkFamily, View
from circlegan_jax.networks.sizing import rounded_width
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.schema import NonNegativeInt, PositiveInt

LEAST_SIDE = 64  # The ResNet sees smaller images enlarged.
THUMBNAIL_WEIGHT = 1.4
EMBEDDING = 64


@dataclasses.dataclass(frozen=True)
class FeatureCritics(TrunkFamily, name="features"):
    """`widths` has the pixel critic's, and then one for each stage of the ResNet that is used. With one, none is."""

    widths: tuple[PositiveInt, ...] = ()
    pretrained: str = frozen_resnet.REPOSITORY  # on Hugging Face, or a local copy; empty for pixels alone
    jitter: NonNegativeInt = 4  # in pixels. It keeps G from fitting its strokes to the ResNet's grid.

    @property
    def stages(self) -> int:
        return len(self.widths) - 1

    @property
    def pretrained_on_imagenet(self) -> bool:
        return bool(self.pretrained)

    def fitted(self, setup: Setup) -> Self:
        usual = (96, 64, 96, 128, 128)[: 4 if setup.resolution < 128 else 5]
        widths = self.widths or tuple(rounded_width(setup.scale * width) for width in usual)
        if self.pretrained and not 2 <= len(widths) <= 5:
            raise UserError(
                f"discriminator.widths={widths} must have 2 to 5 numbers: one for the critic of pixels, and one for "
                "each stage of the frozen ResNet. For the paper's own discriminator, use --config=folder:circlegan."
            )
        return dataclasses.replace(self, widths=widths if self.pretrained else widths[:1])

    def module(self, setup: Setup) -> nn.Module:
        return Critics(self, LayerStyle("none", "lecun", setup.backend))

    def observer(self, setup: Setup) -> nn.Module:
        return Observer(self, setup)

    def calibrated(
        self, setup: Setup, batches: Iterable[np.ndarray], known: dict[str, Any]
    ) -> tuple[dict[str, Any], np.ndarray]:
        observer = Observer(self, dataclasses.replace(setup, training=False))
        weights: Any = {name: known.get(name) for name in frozen_resnet.kernel_shapes(self.stages)}
        if not all(weights.values()):
            weights = frozen_resnet.read_weights(self.pretrained, self.stages)
        once, often = setup.backend.run_once_options, setup.backend.step_options
        forms = jax.jit(frozen_resnet.laid_out, static_argnums=1, compiler_options=once)(weights, setup.backend)
        measure = jax.jit(observer.measure, compiler_options=often)
        summaries, moments = zip(*(jax.device_get(measure(forms, images)) for images in batches), strict=True)
        frozen: dict[str, Any] = dict(weights)
        for stage, (mean, square) in enumerate(jax.tree.map(lambda *each: np.mean(each, 0), *moments)):
            variance = np.maximum(square - np.square(mean), 0)
            # The floor keeps a channel that hardly ever fires from being magnified.
            frozen[f"stage{stage}"] = {"mean": mean, "scale": (variance + 0.05 * variance.mean() + 1e-8) ** -0.5}
        rows = np.concatenate(summaries)
        if not setup.code_size:
            return frozen, rows[:, :0]
        # A pretrained G's codes must keep their meaning.
        fits = "code" in known and known["code"]["axes"].shape == (rows.shape[1], setup.code_size)
        frozen["code"] = code = known["code"] if fits else codes.principal_axes(rows, setup.code_size)
        return frozen, (rows - code["centre"]) @ code["axes"]


PIXEL_CODES = FeatureCritics(widths=(1,), pretrained="", jitter=0)


class Observer(nn.Module):
    """All that is frozen: from images to their standardised feature maps and their codes."""

    spec: FeatureCritics
    built_for: Setup

    @nn.compact
    def __call__(self, images: jax.Array) -> View:
        def frozen(name: str, **shapes: tuple[int, ...]) -> dict[str, jax.Array]:
            return self.variable(
                "frozen", name, lambda: {part: jnp.zeros(shape) for part, shape in shapes.items()}
            ).value

        shapes, backend = frozen_resnet.kernel_shapes(self.spec.stages), self.built_for.backend
        weights = {name: frozen(name, kernel=shape, bias=shape[-1:]) for name, shape in shapes.items()}
        forms: Any = self.get_variable("derived", "forms") or frozen_resnet.laid_out(weights, backend)
        if self.is_mutable_collection("derived"):
            self.put_variable("derived", "forms", forms)
        seen = images
        if (reach := min(self.spec.jitter, self.built_for.resolution // 16)) and self.built_for.training:
            corner = jax.random.randint(self.make_rng("dropout"), (2,), 0, 2 * reach + 1)
            border = ((0, 0), (reach, reach), (reach, reach), (0, 0))
            seen = jax.lax.dynamic_slice(jnp.pad(images, border, "reflect"), (0, *corner, 0), images.shape)
        maps, standardised = self.feature_maps(forms, seen), []
        for stage, x in enumerate(maps):
            moments = frozen(f"stage{stage}", mean=x.shape[-1:], scale=x.shape[-1:])
            standardised.append(((x - moments["mean"]) * moments["scale"]).astype(backend.dtype))
        if not self.built_for.code_size:
            return View(seen, standardised)
        summary = self.summary(maps, images)
        code = frozen("code", centre=summary.shape[1:], axes=(summary.shape[1], self.built_for.code_size))
        return View(seen, standardised, matmul(summary - code["centre"], code["axes"]))

    @nn.nowrap
    def feature_maps(self, forms: Any, images: jax.Array) -> list[jax.Array]:
        """The ResNet sees grey as RGB, and RGBA over mid-grey. The critic of pixels sees every channel."""
        if not self.spec.stages:
            return []
        rgb = images[..., :3] * (images[..., 3:] + 1) / 2 if images.shape[3] == 4 else images
        stride, zoom = 2 << self.spec.stages, max(LEAST_SIDE / self.built_for.resolution, 1)
        sides = [round(zoom * side / stride) * stride for side in images.shape[1:3]]
        rgb = self.resized(rgb, *sides)
        return frozen_resnet.feature_maps(forms, jnp.broadcast_to(rgb, (*rgb.shape[:3], 3)), self.spec.stages)

    @nn.nowrap
    def summary(self, maps: list[jax.Array], images: jax.Array) -> jax.Array:
        """What is in the picture, from the two deepest maps, and where its colours lie, from a thumbnail."""
        pooled = [x.mean((1, 2), dtype=jnp.float32) for x in maps[-2:]]
        side = 4 if maps else 16
        thumbnail = self.resized(images, side, side).reshape(len(images), -1)
        units = (x * jax.lax.rsqrt(jnp.square(x).sum(1, keepdims=True) + 1e-8) for x in pooled)
        return jnp.hstack([*units, THUMBNAIL_WEIGHT * thumbnail / thumbnail.shape[1] ** 0.5])

    @nn.nowrap
    def resized(self, x: jax.Array, *sides: int) -> jax.Array:
        """Bilinear, as a plain product along each side. XLA's GPU compiler fails on `jax.image.resize` itself here."""
        backend = Backend("cpu" if self.built_for.backend.platform == "cpu" else "gpu")
        for axis, side in enumerate(sides, 1):
            if side != (old := x.shape[axis]):
                weights = jax.image.resize(jnp.eye(old), (old, side), "bilinear")
                rows = backend.one_gradient(backend.unfused(jnp.moveaxis(x, axis, -1).reshape(-1, old)))
                rows = backend.one_gradient(backend.unfused(matmul(rows, weights)))
                x = jnp.moveaxis(rows.reshape(*x.shape[:axis], *x.shape[axis + 1 :], side), -1, axis)
        return x

    @nn.nowrap
    def measure(self, forms: Any, images: jax.Array) -> tuple[jax.Array, list[tuple[jax.Array, jax.Array]]]:
        """The summaries of uint8 images, and each map's mean and mean square."""
        images = images / 127.5 - 1
        maps = [x.astype(jnp.float32) for x in self.feature_maps(forms, images)]
        return self.summary(maps, images), [(x.mean((0, 1, 2)), jnp.square(x).mean((0, 1, 2))) for x in maps]


class Critics(nn.Module):
    """From a View to embeddings (n, patches, features), with each critic's patches in turn."""

    spec: FeatureCritics
    style: LayerStyle

    @nn.compact
    def __call__(self, view: View) -> jax.Array:
        pixel_width, *widths = self.spec.widths
        x = self.merge(2 * view.images, 4, pixel_width // 2 or 1, "pixels0")
        for level in range(1, max(self.spec.stages, 3)):
            x = self.merge(x, 2, pixel_width, f"pixels{level}")
        ends = {"pixels": x}
        for stage, (x, width) in enumerate(zip(view.maps, widths, strict=True)):
            halvings = self.spec.stages - 1 - stage  # Every critic ends on the deepest map's grid.
            cells = [2] * halvings if halvings > 1 else [1, 2][: halvings + 1]
            for level, side in enumerate(cells):
                x = self.merge(x, side, max(width, widths[-1]) if level else width, f"stage{stage}_{level}")
            ends[f"stage{stage}"] = x
        patches = [Dense(EMBEDDING, self.style, name=f"{name}_out")(x).astype(jnp.float32) for name, x in ends.items()]
        patches = [jax.lax.collapse(x, 1, 3) for x in patches]
        if view.codes is not None:  # The head's own direction, times these, is a direction for each code.
            style = self.style.float32()
            code = jnp.hstack([view.codes, activate(Dense(EMBEDDING, style, name="code")(view.codes), 0.2)])
            gains = jnp.split(1 + Dense(len(ends) * EMBEDDING, style, name="gains")(code)[:, None], len(ends), -1)
            patches = [x * gain for x, gain in zip(patches, gains, strict=True)]
        return jnp.concatenate(patches, 1)

    @nn.nowrap
    def merge(self, x: jax.Array, side: int, width: int, name: str) -> jax.Array:
        """A convolution whose stride is its size, and a leaky ReLU."""
        x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)))
        return activate(Dense(width, self.style, name=name)(to_cells(x, side)), 0.2)
