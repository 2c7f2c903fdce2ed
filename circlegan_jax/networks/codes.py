"""Short codes of images, and the mixture of Gaussians from which a generator draws new ones.

In training, each fake is drawn for a real image's code. That hands G every mode of the data, as in IC-GAN (Casanova
et al., 2021). No image's own code is ever stored: only principal axes, and the moments of groups of images.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.layers.convolutions import matmul
from circlegan_jax.layers.linear import class_rows
from circlegan_jax.networks.base import GeneratorFamily, Setup

LEAST_MEMBERS, USUAL_MEMBERS = 8, 12  # images behind one Gaussian
IMAGES_PER_AXIS = 16
PASSES_TO_FULL_NOISE = 20  # over the data. Until G starts to learn images by heart, noise would only cost variety.
SHRINKAGE = 0.02  # of a Gaussian's covariance towards the whole set's, so that it reaches every direction


def component_count(family: GeneratorFamily, num_classes: int) -> int:
    """Every class has room for one Gaussian, and so has the whole set."""
    return max(family.code_groups, max(num_classes, 1) + 1)


class CodePrior(nn.Module):
    """From latents (n, 1 + size) to codes. The first number picks one of the label's Gaussians, the rest a point."""

    count: int
    num_classes: int

    @nn.compact
    def __call__(self, z: jax.Array, labels: jax.Array) -> jax.Array:
        count, size = self.count, z.shape[1] - 1
        shares = self.variable("frozen", "shares", jnp.full, (max(self.num_classes, 1), count), 1 / count).value
        means = self.variable("frozen", "means", jnp.zeros, (count, size)).value
        factors = self.variable("frozen", "factors", lambda: jnp.tile(jnp.eye(size), (count, 1, 1))).value
        shares = class_rows(shares, labels) if self.num_classes else shares
        ends = matmul(shares, np.tri(count, dtype=np.float32).T)  # type: ignore[arg-type]
        place = jnp.clip((1 + jax.lax.erf(z[:, :1] / 2**0.5)) / 2, 1e-4, 1 - 1e-4)
        chosen = (ends < place).sum(1)
        return means[chosen] + (z[:, 1:, None] * factors[chosen]).sum(1)


class Coded(nn.Module):
    """Any generator, with a code in its latent. The rest of the latent is noise, at half strength."""

    generator: nn.Module
    family: GeneratorFamily
    num_classes: int

    @nn.compact
    def __call__(self, z: jax.Array, labels: jax.Array, codes: jax.Array | None = None) -> jax.Array:
        """In training, `codes` come from the real images. Otherwise they are drawn from z."""
        nn.share_scope(self, self.generator)
        end, count = 1 + self.family.code_size, component_count(self.family, self.num_classes)
        if codes is None:
            codes = CodePrior(count, self.num_classes, name="prior")(z[:, :end], labels)
        return self.generator(jnp.concatenate([0 * z[:, :1], codes, z[:, end:] / 2], 1), labels)


def kept_share(family: GeneratorFamily, passes: Any) -> jax.Array:
    """How much of a code's variance within its Gaussian is still the real image's, after so many passes."""
    return 1 - family.code_noise * jnp.minimum(passes / PASSES_TO_FULL_NOISE, 1)


def noised(
    prior: dict[str, Any], family: GeneratorFamily, codes: jax.Array, labels: jax.Array, z: jax.Array, kept: jax.Array
) -> jax.Array:
    """Each code, partly drawn anew from the nearest of its label's Gaussians, whose moments it keeps."""
    shares, means = prior["shares"], prior["means"]
    shares = class_rows(shares, labels) if len(shares) > 1 else shares
    nearness = 2 * matmul(codes, means.T) - jnp.square(means).sum(1)
    chosen = jnp.where(shares > 0, nearness, -jnp.inf).argmax(1)
    fresh = (z[:, 1 : 1 + family.code_size, None] * prior["factors"][chosen]).sum(1) / family.code_spread
    return means[chosen] + kept**0.5 * (codes - means[chosen]) + (1 - kept) ** 0.5 * fresh


def reseated(
    prior: dict[str, Any], z: np.ndarray, labels: np.ndarray, any_class: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Latents and labels for the same codes, through the Gaussian under which each is likeliest.

    That is one of its label's own, unless `any_class` is set for it.
    """
    shares, means, factors = (np.asarray(prior[name], np.float64) for name in ("shares", "means", "factors"))
    size, used = means.shape[1], np.flatnonzero(shares.any(0))
    codes = np.asarray(CodePrior(len(means), len(shares)).apply({"frozen": prior}, z[:, : 1 + size], labels))
    inverses = np.linalg.inv(factors[used])
    squares = [np.square((codes - mean) @ inverse).sum(1) for mean, inverse in zip(means[used], inverses, strict=True)]
    costs = np.transpose(squares) / 2 + np.linalg.slogdet(factors[used])[1]
    best = np.where(any_class[:, None] | (shares[labels][:, used] > 0), costs, np.inf).argmin(1)
    chosen = used[best]
    labels = np.where(shares[labels, chosen] > 0, labels, shares[:, chosen].argmax(0)).astype(labels.dtype)
    middles = shares.cumsum(1)[labels, chosen] - shares[labels, chosen] / 2
    points = [(code - means[index]) @ inverses[at] for code, index, at in zip(codes, chosen, best, strict=True)]
    return np.column_stack([jax.scipy.special.ndtri(middles), points, z[:, 1 + size :]]).astype(np.float32), labels


def generator_of(family: GeneratorFamily, setup: Setup) -> nn.Module:
    module = family.module(setup)
    return Coded(module, family, setup.num_classes) if family.code_size else module


def principal_axes(summaries: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """Codes are (summary - centre) @ axes. Those in use are whitened halfway, to a mean square of 1."""
    if len(np.unique(summaries, axis=0)) < LEAST_MEMBERS:  # The axes would give them away, so every code is 0.
        return {"centre": np.zeros(summaries.shape[1]), "axes": np.zeros((summaries.shape[1], size))}
    centre = summaries.mean(0)
    centred = (summaries - centre).astype(np.float64)
    used = min(size, max(len(summaries) // IMAGES_PER_AXIS, 4))  # With more, G would only learn few images by heart.
    variances, axes = (part[..., ::-1][..., :used] for part in np.linalg.eigh(centred.T @ centred / len(centred)))
    axes = axes * np.maximum(variances, 1e-4 * variances[0] + 1e-12) ** -0.25
    axes /= np.sqrt(np.square(centred @ axes).mean()) + 1e-6
    return {"centre": centre, "axes": np.pad(axes, ((0, 0), (0, size - axes.shape[1]))).astype(np.float32)}


def fitted_prior(
    codes: np.ndarray, labels: np.ndarray, family: GeneratorFamily, num_classes: int
) -> dict[str, np.ndarray]:
    """CodePrior's variables. A class has Gaussians of its own, or with too few images, takes the whole set's."""
    distinct = np.sort(np.unique(codes, axis=0, return_index=True)[1])  # Duplicates must not make up a group.
    codes, labels = codes[distinct], labels[distinct]
    count, size = component_count(family, num_classes), codes.shape[1]
    sizes = np.bincount(labels, minlength=num_classes)
    shares, groups = np.zeros((len(sizes), count), np.float32), [codes]
    spare = count - 1 - int((sizes >= LEAST_MEMBERS).sum())
    for label, members in enumerate(sizes.tolist()):
        if members < LEAST_MEMBERS:
            shares[label, 0] = 1
            continue
        for group in _clusters(
            codes[labels == label], 1 + min(spare * members // len(codes), members // USUAL_MEMBERS)
        ):
            shares[label, len(groups)] = len(group) / members
            groups.append(group)
    means, factors = np.zeros((count, size), np.float32), np.zeros((count, size, size), np.float32)
    is_enough = len(codes) >= LEAST_MEMBERS
    overall = (np.cov(codes.T, bias=True) if is_enough else 0) + 1e-4 * np.eye(size)
    for index, group in enumerate(groups):
        own = np.cov(group.T, bias=True) if is_enough else overall
        means[index] = group.mean(0) * is_enough
        factors[index] = np.linalg.cholesky((1 - SHRINKAGE) * own + SHRINKAGE * overall).T
    return {"shares": shares, "means": means, "factors": family.code_spread * factors}


def _clusters(codes: np.ndarray, count: int) -> list[np.ndarray]:
    """By k-means. A cluster that is too small gives its images to the nearest others."""
    from sklearn.cluster import KMeans  # It takes a second to import.

    distances = KMeans(count, n_init=1, random_state=0).fit_transform(codes)
    while True:
        nearest = distances.argmin(1)
        found, sizes = np.unique(nearest, return_counts=True)
        if sizes.min() >= LEAST_MEMBERS:
            return [codes[nearest == cluster] for cluster in found]
        distances[:, found[sizes.argmin()]] = np.inf
