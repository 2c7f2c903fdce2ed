"""16-bit files, and TIFFs of pages and bands."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import encoded, noise, write_tree

from circlegan_jax import UserError, open_dataset


def tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **options)
    return content.getvalue()


WRITERS = {
    "grey.png": lambda values: encoded(values[..., 0]),
    "grey.tif": lambda values: tiff(values[..., 0], byteorder=">"),
    "rgb.png": imagecodecs.png_encode,
    "rgb.tif": lambda values: tiff(values, photometric="rgb", compression="lzw"),
    "planes.tif": lambda values: tiff(values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
}


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("kind", WRITERS)
def test_the_whole_set_is_scaled_by_its_true_depth(tmp_path, kind, bits):
    bright, dark = noise(0), noise(1) // 8  # Alone, the dark one would pass for fewer bits.
    deep = [np.rint(image * ((2**bits - 1) / 255)).astype(np.uint16) for image in (bright, dark)]
    source = write_tree(tmp_path, {f"train/{kind}": WRITERS[kind](deep[0]), f"test/{kind}": WRITERS[kind](deep[1])})
    for split, expected in (("train", bright), ("test", dark)):
        dataset = open_dataset(source, split=split)
        np.testing.assert_array_equal(dataset[0][0], expected[..., [0, 0, 0]] if "grey" in kind else expected)
        assert f"hold {bits} bits" in dataset.describe()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_a_shallow_one(tmp_path, orientation):
    options = {"photometric": "rgb", "extratags": [(274, "H", 1, orientation)]}
    tree = {f"{kind.__name__}.tif": tiff(noise(0)[:5].astype(kind), **options) for kind in (np.uint8, np.uint16)}
    (deep, _), (shallow, _) = open_dataset(write_tree(tmp_path, tree))
    np.testing.assert_array_equal(deep, shallow)


def test_deep_alpha(tmp_path):
    values = np.dstack([noise(0), noise(1)[..., :1]])
    source = write_tree(
        tmp_path, {"a.png": imagecodecs.png_encode(values.astype(np.uint16) * np.uint16([1, 1, 1, 257]))}
    )
    np.testing.assert_array_equal(open_dataset(source, channels=4)[0][0], values)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.zeros((5, 8, 8), np.uint8), {"photometric": "minisblack"}, "stack of 5 pages"),
        (
            np.zeros((8, 8, 13), np.uint16),
            {"photometric": "minisblack", "planarconfig": "contig"},
            "13 bands of 16 bits",
        ),
        (np.zeros((3, 8, 8), np.uint8), {"photometric": "minisblack", "planarconfig": "separate"}, "3 bands of 8 bits"),
        (np.zeros((8, 8, 3), np.float32), {"photometric": "rgb"}, "3 bands of float32. Convert it to 8-bit RGB"),
    ],
)
def test_stacks_and_bands_are_refused_by_name(tmp_path, values, options, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_tree(tmp_path, {"a.tif": tiff(values, **options)}))


def test_a_preview_page_is_no_stack(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(noise(0))
        writer.write(noise(0)[::2, ::2], subfiletype=1)
    np.testing.assert_array_equal(open_dataset(tmp_path)[0][0], noise(0))
