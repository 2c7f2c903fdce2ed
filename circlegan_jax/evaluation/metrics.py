"""FID, IS and KID, in float64 on the host. The seeds and the draws are torch-fidelity's, so that the results agree."""

import numpy as np

IS_SPLITS = 10
KID_DRAWS, KID_SUBSET = 100, 1000
SEED = 2020


def _frechet(mean_gap: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """For covariances a^T a and b^T b. The trace of their product's root is the sum of a b^T's singular values.

    That form is real and finite however singular they are.
    """
    cross = np.linalg.svd(a @ b.T, compute_uv=False).sum() if len(a) and len(b) else 0
    return max(float(mean_gap @ mean_gap + np.square(a).sum() + np.square(b).sum() - 2 * cross), 0.0)


def frechet_distance(mean1: np.ndarray, covariance1: np.ndarray, mean2: np.ndarray, covariance2: np.ndarray) -> float:
    """|m1 - m2|^2 + tr(S1 + S2 - 2 (S1 S2)^(1/2)) (Heusel et al., 2017)."""

    def factor(covariance: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(covariance)
        real = values > 1e-14 * values.max()  # The rest is rounding.
        return (vectors[:, real] * np.sqrt(values[real])).T

    return _frechet(mean1 - mean2, factor(covariance1), factor(covariance2))


def frechet_distance_of_rows(first: np.ndarray, second: np.ndarray) -> float:
    """The same from the features themselves, which is far quicker for the few images of one class."""

    def factor(rows: np.ndarray) -> np.ndarray:
        centred = (rows - rows.mean(0, np.float64)) / np.sqrt(len(rows) - 1)
        return np.asarray(np.linalg.qr(centred, mode="r")) if len(rows) > rows.shape[1] else centred

    return _frechet(first.mean(0, np.float64) - second.mean(0, np.float64), factor(first), factor(second))


def inception_score(logits: np.ndarray) -> tuple[float, float]:
    """exp(mean KL(p(y|x) || p(y))) (Salimans et al., 2016): its mean and deviation over shuffled splits."""
    order, scores = np.random.RandomState(SEED).permutation(len(logits)), []
    for split in range(IS_SPLITS):
        part = logits[order[split * len(order) // IS_SPLITS : (split + 1) * len(order) // IS_SPLITS]].astype(np.float64)
        log_p = part - np.logaddexp.reduce(part, axis=1, keepdims=True)
        log_marginal = np.logaddexp.reduce(log_p, axis=0) - np.log(len(part))
        scores.append(np.exp((np.exp(log_p) * (log_p - log_marginal)).sum(1).mean()))
    return float(np.mean(scores)), float(np.std(scores))


def kernel_distance(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Unbiased MMD^2 under a cubic kernel (Binkowski et al., 2018): its mean and deviation over random subsets."""
    random, size, estimates = np.random.RandomState(SEED), min(KID_SUBSET, len(first), len(second)), []

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        linear = a @ b.T / a.shape[1] + 1
        return linear * linear * linear

    for _ in range(KID_DRAWS):
        x, y = (rows[random.choice(len(rows), size, replace=False)].astype(np.float64) for rows in (first, second))
        within = sum(gram.sum() - gram.trace() for gram in (kernel(x, x), kernel(y, y)))
        estimates.append(within / (size * (size - 1)) - 2 * kernel(x, y).mean())
    return float(np.mean(estimates)), float(np.std(estimates))
