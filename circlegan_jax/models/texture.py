"""A few numbers on each image's pixels, by which stripes, noise and blank images stand out from real ones."""

import dataclasses

import numpy as np

LINES = 32  # rows and columns of an image that are read, at most, so that large images cost little more
FLOOR = 2.0  # grey levels; differences far below this count as none
TAIL = 0.005  # of a set's own images, which may be junk and do not widen its range
# How many times beyond the end of a range an image must lie, to be far outside it. Measures of colour get more room,
# since JPEG smooths the colours of real photos, and a young generator's are speckled.
MARGINS = np.array([1.25, 1.5, *(1.25, 1.25, 3.0) * 2])
BLANK = 4.0  # likewise at the lower end, where a young generator's blurred images lie


def textures(images: np.ndarray) -> np.ndarray:
    """For uint8 NHWC images, the logarithms of their contrast, their colourfulness, and six kinds of roughness.

    Roughness is the mean difference between pixels: along rows and along columns, one and two pixels apart, and
    one pixel apart in colour alone.
    """
    rows, columns = (-(-side // LINES) for side in images.shape[1:3])
    across, down = images[:, ::rows].astype(np.float32), images[:, :, ::columns].swapaxes(1, 2).astype(np.float32)

    def size(values: np.ndarray) -> np.ndarray:
        return np.abs(values).reshape(len(values), -1).sum(1) / max(values[0].size, 1)

    def colour(lines: np.ndarray) -> np.ndarray:
        return np.diff(lines[..., :3], axis=3)

    measures = [size(across - across.mean((1, 2), keepdims=True)), size(colour(across))]
    for lines in (across, down):
        steps = lines[:, :, 1:] - lines[:, :, :-1]
        measures += [size(steps), size(lines[:, :, 2:] - lines[:, :, :-2]), size(colour(steps))]
    return np.log(np.stack(measures, 1) + FLOOR)


@dataclasses.dataclass(frozen=True)
class Range:
    """The least and the greatest that each of `textures` is in some set of images."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, measured: np.ndarray, tail: float = TAIL) -> "Range":
        """Without that share of the images at each end."""
        return cls(*np.quantile(measured, [tail, 1 - tail], axis=0))

    def holding(self, measured: np.ndarray) -> "Range":
        """Widened to take in the range of those images too."""
        theirs = Range.of(measured)
        return Range(np.minimum(self.low, theirs.low), np.maximum(self.high, theirs.high))

    def excess(self, measured: np.ndarray, room: float = 1) -> np.ndarray:
        """How far each image is beyond `room` times the margins, as a logarithm. It is 0 for those within them."""
        above, below = measured - self.high - np.log(MARGINS), self.low - np.log(BLANK) - measured
        return np.maximum(np.maximum(above, below).max(1) - np.log(room), 0)
