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

from circlegan_jax.support.errors import UserError

MAX_PIXELS = Image.MAX_IMAGE_PIXELS or 89_478_485  # Pillow's own limit
MAX_FILE_BYTES = 1 << 29
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1  # that this process may use
BACKGROUND = "white"
# Pillow knows these, but they are not still images that it decodes by itself.
_NOT_STILLS = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "MPEG", "WMF"}
# Pictures that Pillow cannot read. They count as images, so that they are refused rather than passed over.
_UNREADABLE = {".heic", ".heif", ".jxl"}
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
    """The square size and the channels wanted. None keeps what the source has."""

    size: int | None = None
    channels: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not 1 <= self.size <= 4096:
            raise UserError(f"The image size must be from 1 to 4096, not {self.size}.")
        if self.channels not in (None, 1, 3):
            raise UserError(f"The number of channels must be 1 or 3, not {self.channels}.")

    def shape_for(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        return self.size or shape[0], self.size or shape[1], self.channels or (1 if shape[2] < 3 else 3)


@functools.cache
def _formats() -> dict[str, str]:
    return {
        suffix: name
        for suffix, name in Image.registered_extensions().items()
        if name in Image.OPEN.keys() - _NOT_STILLS
    }


def is_image_name(name: str) -> bool:
    suffix = name[name.rfind(".") :].lower()
    return suffix in _formats() or suffix in _UNREADABLE or suffix == ".mpo"


def to_pixels(content: bytes | np.ndarray, target: Target) -> np.ndarray:
    """HWC uint8, as a viewer shows it, then centre-cropped and resized. Files are colour unless told otherwise."""
    if isinstance(content, np.ndarray):
        target = Target(target.size, target.shape_for(content.shape)[2])
        image = Image.fromarray(content[..., 0] if content.shape[2] == 1 else content)
    else:
        image = _decode(content)
    image = _opaque(_in_srgb(_eight_bit(image))).convert("L" if target.channels == 1 else "RGB")
    if target.size:
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
        image = image.resize((target.size, target.size), Image.Resampling.BILINEAR)  # Pillow's is antialiased.
    return np.atleast_3d(np.asarray(image))


def stack_on_all_cores(convert: Callable[[Any], np.ndarray], items: Any) -> np.ndarray:
    """Threads serve, since Pillow decodes and resizes without the GIL."""
    share = math.ceil(len(items) / CORES)
    parts = _pool().map(lambda start: list(map(convert, items[start : start + share])), range(0, len(items), share))
    return np.stack([image for part in parts for image in part])


@functools.cache
def _pool() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(CORES)


os.register_at_fork(after_in_child=_pool.cache_clear)  # A fork, such as a DataLoader's, has none of the threads.


def _decode(content: bytes) -> Image.Image:
    if not content:
        raise ValueError("the file is empty")
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=sorted(set(_formats().values())))
    except Image.UnidentifiedImageError:
        raise ValueError("it is damaged, or not in a format that Pillow reads") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its {image.width} x {image.height} pixels are past the limit of {MAX_PIXELS:,}")
    if image.mode == "I" and image.format == "TIFF":
        raise ValueError("it holds signed or 32-bit integers, for which no value means white")
    image.load()
    # Pillow's exif_transpose also writes the EXIF block anew, which fails on the untidy ones that cameras leave.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    return image if turn is None else image.transpose(turn)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values run from {values.min()} to {values.max()}, outside 0 to {white}")
    grey = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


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
