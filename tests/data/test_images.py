import io
import struct

import numpy as np
import pytest
from helpers import SHARED, encoded, noise
from PIL import Image, ImageCms, ImageOps

from circlegan_jax.data.pixels import images
from circlegan_jax.data.pixels.images import Target, to_pixels

GREY = np.arange(0, 256, 4, np.uint8).reshape(8, 8)
AS_IS = Target()


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "TGA", "QOI", "WEBP", "JPEG2000"])
def test_lossless_formats(kind):
    np.testing.assert_array_equal(to_pixels(encoded(noise(0), kind, lossless=True), AS_IS), noise(0))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [("JPEG", "RGB", {"progressive": True}), ("JPEG", "CMYK", {}), ("AVIF", "RGB", {}), ("GIF", "P", {})],
)
def test_lossy_formats(kind, mode, options):
    image = Image.new("RGB", (16, 16), (204, 51, 102)).convert(mode)
    np.testing.assert_allclose(to_pixels(encoded(image, kind, **options), AS_IS)[8, 8], (204, 51, 102), atol=4)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_scaled(kind, channels):
    found = to_pixels(encoded(GREY.astype(np.uint16) * 257, kind), Target(channels=channels))
    np.testing.assert_array_equal(found, GREY[..., None].repeat(channels, 2))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_alpha_goes_on_white(mode):
    image = Image.new(mode, (8, 8), "black")
    image.putalpha(Image.fromarray(GREY))
    np.testing.assert_allclose(to_pixels(encoded(image), AS_IS)[..., 0], 255 - GREY, atol=1)


@pytest.mark.parametrize("image", [Image.fromarray(GREY).convert("P"), Image.fromarray(GREY.astype(np.uint16) * 257)])
def test_a_transparent_colour_goes_on_white(image):
    np.testing.assert_array_equal(to_pixels(encoded(image, transparency=0), AS_IS)[0, :2, 0], [255, 4])


def test_an_animation_gives_its_first_frame():
    content = encoded(noise(0), save_all=True, append_images=[Image.fromarray(noise(1))])
    np.testing.assert_array_equal(to_pixels(content, AS_IS), noise(0))


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_comes_before_the_crop(orientation, turns):
    upright, exif = noise(0, 12)[:8], Image.Exif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(to_pixels(encoded(np.rot90(upright, turns), exif=exif), Target(8)), upright[:, 2:10])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_every_orientation_turns_as_pillow_turns_it(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(noise(0)[:5], kind, exif=exif)
    np.testing.assert_array_equal(to_pixels(content, AS_IS), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_untidy_exif_is_no_obstacle():
    """Orientation 6, and a resolution written as text."""
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIIHHI4sI", 8, 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
    assert to_pixels(encoded(noise(0)[:5], "JPEG", exif=exif), AS_IS).shape == (8, 5, 3)


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    np.testing.assert_allclose(to_pixels(encoded(noise(0), icc_profile=swapped), AS_IS), noise(0)[..., ::-1], atol=2)
    np.testing.assert_array_equal(to_pixels(encoded(noise(0), icc_profile=b"nonsense"), AS_IS), noise(0))


def test_resizing_is_antialiased():
    stripes = np.uint8(255 * (np.arange(90) % 2))[None].repeat(90, 0)
    assert np.abs(to_pixels(encoded(stripes), Target(10)) - 127.5).max() < 8


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "BMP"])
def test_a_cut_off_file_is_refused(kind):
    content = encoded(noise(0, 64), kind)
    with pytest.raises((OSError, ValueError)):
        to_pixels(content[: len(content) // 2], AS_IS)


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 63)
    with pytest.raises(ValueError, match="8 x 8 pixels are past the limit"):
        to_pixels(encoded(noise(0)), AS_IS)


@pytest.mark.skipif(not SHARED.exists(), reason="the public test sets are not here")
def test_public_format_sets():
    folder = SHARED / "data" / "formats"
    pngs = {path.stem: to_pixels(path.read_bytes(), AS_IS) for path in folder.rglob("*.png")}
    interlaced = [name for name in pngs if name.startswith("basi")]
    assert interlaced
    for name in interlaced:
        np.testing.assert_array_equal(pngs[name], pngs[name.replace("basi", "basn")])
    deep = np.asarray(Image.open(io.BytesIO(next(folder.rglob("basn0g16.png")).read_bytes())))
    np.testing.assert_allclose(pngs["basn0g16"][..., 0], deep / 257, atol=0.5)
    first, *turned = (to_pixels(path.read_bytes(), Target(32)).astype(int) for path in sorted(folder.rglob("*.jpg")))
    assert turned and all(np.abs(photo - first).mean() < 3 for photo in turned)
