"""Where a generator's attention looks from chosen points, as in SAGAN's Figure 5."""

from collections.abc import Sequence

import jax
import numpy as np
from PIL import Image, ImageDraw

from circlegan_jax.data.grids import table, tile
from circlegan_jax.models.sampling import Model, to_uint8
from circlegan_jax.networks.specs import GeneratorSpec
from circlegan_jax.support.errors import UserError, listing

Point = tuple[float, float]  # across and down, each from 0 to 1
DEFAULT_POINTS = ((0.5, 0.5), (0.3, 0.3), (0.7, 0.8))
COLOURS = ("#e6194b", "#3cb44b", "#4363d8", "#f58231", "#911eb4", "#42d4f4")


def attention_resolutions(model: Model) -> tuple[int, ...]:
    spec = model.design.family
    return spec.attention if isinstance(spec, GeneratorSpec) and spec.attention_kind != "residual" else ()


def attention_maps(
    model: Model, z: np.ndarray, labels: np.ndarray, points: Sequence[Point], resolution: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The images, and weights (images, points, key rows, key columns) that sum to 1. The last layer by default."""
    if not (resolutions := attention_resolutions(model)):
        raise UserError("This generator has no attention. Train one with --config.generator.attention=SIZE.")
    if (resolution := resolution or max(resolutions)) not in resolutions:
        raise UserError(f"This generator has attention at {listing(resolutions)}, not at {resolution}.")
    if not all(0 <= value <= 1 for point in points for value in point):
        raise UserError("A point is X,Y, each from 0 to 1 across the image.")
    apply = jax.jit(lambda variables, z, labels: model.module.apply(variables, z, labels, mutable=["attention"]))
    images, sown = apply(model.variables, z, labels)
    ((query, key),) = sown["attention"][f"attention{resolution}"]["query_and_key"]
    across_and_down = np.array(query.shape[2:0:-1])
    columns, rows = np.minimum((np.array(points) * across_and_down).astype(int), across_and_down - 1).T
    logits = np.einsum("npc,nhwc->nphw", np.asarray(query)[:, rows, columns], np.asarray(key))
    return np.asarray(to_uint8(images)), np.asarray(jax.nn.softmax(logits, axis=(2, 3)))


def attention_figure(
    images: np.ndarray, maps: np.ndarray, points: Sequence[Point], titles: Sequence[str]
) -> Image.Image:
    """Each row has an image with its points, then each point's map, brightest where it attends most."""

    def marked(picture: Image.Image, indices: Sequence[int]) -> np.ndarray:
        pen = ImageDraw.Draw(picture)
        for index in indices:
            centre = (points[index][0] * picture.width, points[index][1] * picture.height)
            pen.circle(centre, 4, COLOURS[index % len(COLOURS)], "white")
        return np.asarray(picture)

    rows = []
    for image, weights in zip(images, maps, strict=True):
        picture = tile(image, 128)
        shades = [
            Image.fromarray(np.uint8(255 * one / one.max())).resize(picture.size, Image.Resampling.NEAREST)
            for one in weights
        ]
        lit = [Image.blend(shade.convert("RGB"), picture, 0.2) for shade in shades]
        rows.append([marked(picture, range(len(points))), *(marked(one, [index]) for index, one in enumerate(lit))])
    return table(rows, titles)
