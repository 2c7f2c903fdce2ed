"""Images of more than 8 bits, and TIFF files that are not one picture."""

import io

import numpy as np
from PIL import Image, TiffImagePlugin

DEPTHS = (8, 10, 12, 14, 16)  # that sensors store in 16-bit files
_PNG_DEPTH_AT = 24


class UnknownDepth(Exception):
    """A 16-bit file, in a set whose true depth has yet to be measured."""


def is_deep(image: Image.Image, content: bytes) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode in ("RGB", "RGBA"):
        return image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (8,))[0] == 16
    return image.mode.startswith("I") or (image.format == "PNG" and content[_PNG_DEPTH_AT] == 16)


def is_in_planes(image: Image.Image) -> bool:
    """Pillow garbles a 16-bit TIFF that stores each colour apart."""
    return (
        isinstance(image, TiffImagePlugin.TiffImageFile) and image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    )


def deep_values(image: Image.Image, content: bytes) -> np.ndarray:
    """HWC. Of a colour file, Pillow keeps only each value's high byte."""
    if image.mode.startswith("I"):
        return np.atleast_3d(np.asarray(image))
    if image.format == "PNG":
        import imagecodecs

        return imagecodecs.png_decode(content)
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        values = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
        orientation = page.tags.valueof("Orientation", 1)
    # Pillow turns a TIFF upright as it loads it.
    values = values.swapaxes(0, 1) if orientation > 4 else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def colours_of(values: np.ndarray) -> np.ndarray:
    return values[..., :3] if values.shape[2] > 2 else values[..., 0]


def depth_of(brightest: int) -> int:
    return next((bits for bits in DEPTHS if brightest < 1 << bits), 16)


def check_single_picture(content: bytes) -> None:
    """Refuses a TIFF of bands or of pages. Smaller pages are only previews."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page, is_grey = file.pages.first, file.pages.first.photometric < tifffile.PHOTOMETRIC.RGB
        if page.samplesperpixel > (1 + any(page.extrasamples[:1]) if is_grey else 4 + (page.photometric == 5)):
            raise ValueError(
                f"it has {page.samplesperpixel} bands of {page.bitspersample} bits, and does not say which are "
                "red, green and blue. Convert it to 8-bit RGB"
            )
        if page.samplesperpixel > 1 and page.dtype not in (np.uint8, np.uint16):
            raise ValueError(f"it has {page.samplesperpixel} bands of {page.dtype}. Convert it to 8-bit RGB")
        if (pages := sum(other.shape == page.shape for other in file.pages)) > 1:
            raise ValueError(
                f"it is a stack of {pages} pages, which could be slices, frames or channels. "
                "Save each picture as a file of its own"
            )
