"""Charts: training curves, the sphere, and t-SNE. They use no global state and need no screen."""

import io
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Wedge
from PIL import Image

from circlegan_jax.config.sections import Metric

REAL, FAKE = "#1f77b4", "#e8710a"
PANELS = {
    "Losses": ("loss_d", "loss_g"),
    "D's terms": ("loss_d_", "loss_center"),
    "G's terms": ("loss_g_",),
    "Mean score": ("score_",),
    "Mean latitude, degrees": ("latitude_",),
    "Mean radius": ("radius_",),
    "Mean distance to the pole": ("distance_",),
    "Attention's gamma": ("gamma_",),
    "Outliers and repeats": ("outliers", "repeats"),
    "Learning rates": ("rate_",),
    "Seconds per step": ("seconds_per_step",),
}


def to_image(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return Image.open(buffer).convert("RGB")


def curves(rows: Sequence[dict[str, Any]]) -> Image.Image:
    """A panel for each family of logged values, and one for each value of no family."""
    names = list(dict.fromkeys(name for row in rows for name in row if name != "step" and row[name]))
    panels = {
        title: [name for name in names if any(name == key or (key[-1] == "_" and name.startswith(key)) for key in keys)]
        for title, keys in PANELS.items()
    }
    panels |= {name: [name] for name in names if not any(name in members for members in panels.values())}
    panels = {title: members for title, members in panels.items() if members}
    lines = -(-len(panels) // 3)
    figure = Figure((11, 2.5 * lines), layout="constrained")
    for index, (title, members) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, 3, index, title=title)
        for name in members:
            points = [(row["step"], row[name]) for row in rows if name in row]
            colour = REAL if name.endswith("_real") else FAKE if name.endswith("_fake") else None
            axes.plot(*zip(*points, strict=True), ".-" if len(points) < 20 else "-", label=name, color=colour, lw=1.2)
        axes.grid(alpha=0.25)
        axes.locator_params("x", nbins=5)
        if len(members) > 1:
            axes.legend(fontsize=8)
    return to_image(figure)


def compared(logs: dict[str, list[dict[str, Any]]]) -> Image.Image:
    """A line for each run, against its time in training: the losses, the speed, and any scores that it logged."""
    logged = dict.fromkeys(name for rows in logs.values() for row in rows for name in row)
    names = ["loss_d", "loss_g", "seconds_per_step", *(name for name in logged if name.startswith(get_args(Metric)))]
    lines = -(-len(names) // 3)
    figure = Figure((11, 0.5 + 2.5 * lines), layout="constrained")
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, 3, index, title=name, xlabel="minutes")
        axes.grid(alpha=0.25)
        for rows in logs.values():
            spans = np.diff([0, *(row["step"] for row in rows)]) * [row["seconds_per_step"] for row in rows]
            points = [(at, row[name]) for at, row in zip(spans.cumsum() / 60, rows, strict=True) if name in row]
            axes.plot(*np.reshape(points, (-1, 2)).T, ".-" if len(points) < 20 else "-", lw=1.2)
    for text in figure.legend(axes.lines, list(logs), loc="outside lower center", ncols=4).get_texts():
        text.set_parse_math(False)
    return to_image(figure)


def sphere(real: np.ndarray, fake: np.ndarray) -> Image.Image:
    """From counts over latitudes 0 to 90. Longitudes are random, since the score ignores them."""
    figure = Figure((11, 4), layout="constrained")
    globe, histogram = figure.subplots(1, 2, width_ratios=(3, 2))
    tilt = np.radians(10)
    globe.add_patch(Wedge((0, 0), 1, 0, 180, color="#f3f4f6"))
    globe.add_patch(Ellipse((0, 0), 2, 2 * np.sin(tilt), facecolor="#f3f4f6", edgecolor="#444444"))
    for angle in np.radians([30, 60]):
        radius, height = np.cos(angle), np.sin(angle)
        globe.add_patch(
            Ellipse((0, height * np.cos(tilt)), 2 * radius, 2 * radius * np.sin(tilt), fill=False, color="#cccccc")
        )
    edges, random = np.linspace(0, 90, len(real) + 1), np.random.RandomState(0)
    middles = (edges[1:] + edges[:-1]) / 2
    bins = np.linspace(0, edges[min((np.flatnonzero(real + fake)[-1] // 30 + 1) * 30, len(real))], 31)
    for name, shares, colour in (("real", real / real.sum(), REAL), ("generated", fake / fake.sum(), FAKE)):
        latitude, longitude = np.radians(random.choice(middles, 400, p=shares)), random.uniform(0.1, np.pi - 0.1, 400)
        height = np.sin(latitude) * np.cos(tilt) - np.cos(latitude) * np.sin(longitude) * np.sin(tilt)
        globe.scatter(np.cos(latitude) * np.cos(longitude), height, 9, colour, alpha=0.6, linewidths=0)
        label = f"{name}, mean {middles @ shares:.1f}°"
        histogram.hist(middles, bins, weights=shares, color=colour, alpha=0.6, label=label, orientation="horizontal")
    globe.text(0, 1.03, "pole", ha="center")
    globe.text(0, -0.28, "great circle", ha="center")
    globe.set(xlim=(-1.05, 1.05), ylim=(-0.32, 1.12), aspect="equal")
    globe.axis("off")
    histogram.set(xlabel="share of images", ylabel="degrees from the great circle")
    histogram.legend()
    return to_image(figure)


def tsne(
    real: np.ndarray, real_labels: np.ndarray, fake: np.ndarray, fake_labels: np.ndarray, names: dict[int, str]
) -> Image.Image:
    """CircleGAN's Figure 3: real and generated features, embedded together. `names` has the classes shown."""
    from sklearn.manifold import TSNE  # It takes a second to import.

    both = np.concatenate([real, fake])
    points = TSNE(perplexity=min(30, (len(both) - 1) / 3), random_state=0).fit_transform(both)
    figure = Figure((8.5, 6.5), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[])
    handles = []
    for index, label in enumerate(names):
        reals, fakes = points[: len(real)][real_labels == label], points[len(real) :][fake_labels == label]
        axes.scatter(reals[:, 0], reals[:, 1], 22, "none", edgecolors=f"C{index}", linewidths=0.7, alpha=0.7)
        axes.scatter(fakes[:, 0], fakes[:, 1], 14, f"C{index}", marker="x", linewidths=0.9)
        handles.append(Line2D([], [], color=f"C{index}", marker="s", ls=""))
    handles += [Line2D([], [], color="black", marker=marker, ls="", fillstyle="none") for marker in "ox"]
    legend = figure.legend(handles, [*names.values(), "real", "generated"], loc="outside right upper")
    for text in legend.get_texts():
        text.set_parse_math(False)  # A class name is text, dollar signs and all.
    return to_image(figure)
