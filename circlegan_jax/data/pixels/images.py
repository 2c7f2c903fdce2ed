"""From an image file, or an array, to the uint8 pixels that a run trains on."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import io
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from circlegan_jax.data.pixels import depth
from circlegan_jax.data.pixels.fitting import crop_of
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.sizes import Size, sides

MAX_PIXELS = Image.MAX_IMAGE_PIXELS or 89_478_485  # Pillow's own limit
MAX_FILE_BYTES = 1 << 29
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1  # that this process may use
BACKGROUND = "white"
# Pillow knows these, but they are not still images that it decodes by itself.
_NOT_STILLS = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "MPEG", "WMF"}
# Pictures that Pillow cannot read. They count as images, so that they are refused rather than passed over.
_UNREADABLE = {".heic", ".heif", ".jxl"}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclasses.dataclass(frozen=True)
class Target:
    """The size and the channels wanted. None keeps the source's size, and gives grey or RGB."""

    size: Size | None = None
    channels: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None and max(sides(self.size)) > 4096:
            raise UserError(f"An image's sides must be from 1 to 4096, not {self.size}.")
        if self.channels not in (None, 1, 3, 4):
            raise UserError(f"The number of channels must be 1, 3 or 4 (RGBA), not {self.channels}.")

    def shape_for(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        height, width = sides(self.size) if self.size else shape[:2]
        return height, width, self.channels or (1 if shape[2] < 3 else 3)


@functools.cache
def _formats() -> dict[str, str]:
    return {
        suffix: name
        for suffix, name in Image.registered_extensions().items()
        if name in Image.OPEN.keys() - _NOT_STILLS
    }


@functools.cache
def _format_names() -> list[str]:
    """Pillow tries them in turn, so the common ones come first."""
    return sorted(set(_formats().values()), key=lambda name: (name not in ("JPEG", "PNG"), name))


def is_image_name(name: str) -> bool:
    suffix = name[name.rfind(".") :].lower()
    return suffix in _formats() or suffix in _UNREADABLE or suffix == ".mpo"


def to_pixels(content: bytes | np.ndarray, target: Target) -> np.ndarray:
    """HWC uint8, as a viewer shows it, then centre-cropped and resized. Files are colour unless told otherwise."""
    if isinstance(content, bytes):
        return fitted(decode(content), target)
    image = Image.fromarray(content[..., 0] if content.shape[2] == 1 else content)
    return fitted(image, Target(target.size, target.shape_for(content.shape)[2]))


def fitted(image: Image.Image, target: Target) -> np.ndarray:
    mode = {1: "L", 4: "RGBA"}.get(target.channels or 3, "RGB")
    if image.mode != mode or "transparency" in image.info:
        image = (image if mode == "RGBA" else _opaque(image)).convert(mode)
    if target.size and (wanted := sides(target.size)) != image.size[::-1]:
        height, width = crop_of((image.height, image.width), wanted)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
        image = image.resize(wanted[::-1], Image.Resampling.BILINEAR)  # Pillow's is antialiased, and weighs by alpha.
    return np.atleast_3d(np.asarray(image))


def as_rgb(images: np.ndarray, background: Any = 255) -> np.ndarray:
    """Grey, RGB or RGBA pixels as RGB."""
    if images.shape[-1] < 4:
        return np.broadcast_to(images, (*images.shape[:-1], 3))
    alpha = images[..., 3:] / np.float32(255)
    return np.rint(alpha * images[..., :3] + (1 - alpha) * background).astype(np.uint8)


def stack_on_all_cores(convert: Callable[[Any], np.ndarray], items: Any) -> np.ndarray:
    """Threads serve, since Pillow decodes and resizes without the GIL."""
    share = math.ceil(len(items) / CORES)
    parts = _pool().map(lambda start: list(map(convert, items[start : start + share])), range(0, len(items), share))
    return np.stack([image for part in parts for image in part])


@functools.cache
def _pool() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(CORES)


os.register_at_fork(after_in_child=_pool.cache_clear)  # A fork, such as a DataLoader's, has none of the threads.


def decode(content: bytes, bits: int | None = 16, refuse_stacks: bool = True) -> Image.Image:
    """Upright, in sRGB and 8 bits. `bits` is the set's true depth, or None if that is unknown, for 16-bit files."""
    if refuse_stacks and content[:4] in _TIFF_STARTS:
        depth.check_single_picture(content)
    image = _opened(content)
    if (is_deep := depth.is_deep(image, content)) and bits is None:
        raise depth.UnknownDepth
    image.load()
    # Pillow's exif_transpose also writes the EXIF block anew, which fails on the untidy ones that cameras leave.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    if image.mode.startswith(("I", "F")):
        image = _eight_bit_grey(image, 1 if image.mode == "F" else 2 ** (bits or 16) - 1)
    elif is_deep and bits and (bits < 16 or depth.is_in_planes(image)):
        image = _eight_bit_colour(image, depth.deep_values(image, content), 2**bits - 1)
    return _in_srgb(image if turn is None else image.transpose(turn))


def brightest_deep_value(content: bytes) -> int:
    """0 for a file of 8 bits, and for one that cannot be read, which decoding will name."""
    with contextlib.suppress(Exception):
        if depth.is_deep(image := _opened(content), content):
            return int(depth.colours_of(depth.deep_values(image, content)).max())
    return 0


def _opened(content: bytes) -> Image.Image:
    if not content:
        raise ValueError("the file is empty")
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_format_names())
    except Image.UnidentifiedImageError:
        raise ValueError("it is damaged, or not in a format that Pillow reads") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its {image.width} x {image.height} pixels are past the limit of {MAX_PIXELS:,}")
    if image.mode == "I" and image.format == "TIFF":
        raise ValueError("it holds signed or 32-bit integers, for which no value means white. Convert it to 8 bits")
    return image


def _scaled(values: np.ndarray, white: int) -> Image.Image:
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values run from {values.min()} to {values.max()}, outside 0 to {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _eight_bit_grey(image: Image.Image, white: int) -> Image.Image:
    """Pillow's own conversion clips deep grey images instead of scaling them."""
    grey = _scaled(values := np.asarray(image), white)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _eight_bit_colour(image: Image.Image, values: np.ndarray, white: int) -> Image.Image:
    scaled = _scaled(depth.colours_of(values), white).convert("RGB")
    scaled.info["icc_profile"] = image.info.get("icc_profile")
    if "A" in image.mode:  # Alpha may use all 16 bits where the colours do not.
        scaled.putalpha(_scaled(values[..., -1], white if values[..., -1].max() <= white else 65535))
    return scaled


def _in_srgb(image: Image.Image) -> Image.Image:
    if (profile := image.info.get("icc_profile")) and image.mode in ("RGB", "RGBA", "CMYK"):
        with contextlib.suppress(ImageCms.PyCMSError, OSError):  # Viewers ignore a broken profile too.
            return _srgb_transform(profile, image.mode).apply(image)
    return image


@functools.lru_cache(maxsize=32)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    output = "RGBA" if mode == "RGBA" else "RGB"
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, output, flags=ImageCms.Flags.NOCACHE)  # for threads


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
