"""Says what cropping and resizing do to a set, where that is more than its owner may expect."""

from collections.abc import Mapping

HEAVY_CROP = 0.6  # of an image, at most, that is kept. A square of a 3:2 photo keeps two thirds.
Sides = tuple[int, int]  # height and width


def crop_of(sides: Sides, wanted: Sides) -> Sides:
    """The largest part that has the wanted proportions."""
    (height, width), ratio = sides, wanted[1] / wanted[0]
    return max(min(height, round(width / ratio)), 1), max(min(width, round(height * ratio)), 1)


def fitting_notes(sizes: Mapping[Sides, int], wanted: Sides) -> tuple[str, ...]:
    """`sizes` counts the images of each size."""
    total, crops = sum(sizes.values()), {sides: crop_of(sides, wanted) for sides in sizes}
    kept = {sides: crop[0] * crop[1] / (sides[0] * sides[1]) for sides, crop in crops.items()}
    notes = []

    def share(some: list[Sides]) -> str:
        count = sum(sizes[sides] for sides in some)
        return "All images are" if count == total else f"{count:,} of {total:,} images are"

    if cut := [sides for sides in sizes if kept[sides] <= HEAVY_CROP]:
        height, width = worst = min(cut, key=kept.__getitem__)
        notes.append(
            f"{share(cut)} heavily cropped: the crop keeps {kept[worst]:.0%} of one of {width}x{height}. "
            "A data.image_size of WIDTHxHEIGHT can keep more."
        )
    if small := [sides for sides in sizes if crops[sides][0] < wanted[0] and crops[sides][1] < wanted[1]]:
        least, most = (pick(min(crops[sides]) for sides in small) for pick in (min, max))
        notes.append(f"{share(small)} enlarged from {least}{f' to {most}' if most > least else ''} px.")
    return tuple(notes)
