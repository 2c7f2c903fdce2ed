"""The mean and covariance of real images' features, in the .npz of `mu` and `sigma` that other FID tools write."""

import contextlib
import dataclasses
import zipfile
from typing import Any

import jax
import numpy as np

from circlegan_jax.evaluation.extractors import Extractor
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of

UNVERIFIED = (
    "The file does not say which network made it. Its width and signs suit {name}, but other weights or another "
    "resize would look the same, and would make this score meaningless."
)


@dataclasses.dataclass(frozen=True)
class Statistics:
    path: str
    mean: np.ndarray
    covariance: np.ndarray
    extractor: str  # if the file names one

    @classmethod
    def read(cls, source: Any) -> "Statistics | None":
        """None for any other kind of source."""
        if not str(source).lower().endswith(".npz"):
            return None
        with contextlib.suppress(OSError, zipfile.BadZipFile), (path := files.resolve(source)).open("rb") as file:
            if not {"mu.npy", "sigma.npy"} <= set(zipfile.ZipFile(file).namelist()):
                return None
            file.seek(0)
            try:
                arrays = np.load(file)
                mean, covariance = arrays["mu"].astype(np.float64).squeeze(), arrays["sigma"].astype(np.float64)
                extractor = str(arrays.get("extractor", ""))
            except ValueError as error:
                raise UserError(f"mu and sigma in {path} must be plain arrays of numbers.") from error
            if mean.ndim != 1 or covariance.shape != 2 * mean.shape:
                raise UserError(f"{path} must hold mu (d,) and sigma (d, d), not {mean.shape} and {covariance.shape}.")
            is_symmetric = np.allclose(covariance, covariance.T, atol=1e-4 * np.abs(covariance).max())
            if not (np.isfinite(mean).all() and is_symmetric and (covariance.diagonal() >= 0).all()):
                raise UserError(f"mu and sigma in {path} are not a finite mean and a covariance.")
            return cls(str(path), mean, covariance, extractor)
        return None

    def checked_against(self, extractor: Extractor) -> dict[str, Any]:
        """Refuses statistics that this extractor cannot have made, and returns what the protocol says of them."""
        probe = extractor.prepare(np.zeros((1, 32, 32, 3), np.uint8))
        width = jax.eval_shape(extractor.apply, extractor.variables, probe)[0].shape[1]
        faults = {
            f"it names {self.extractor}": self.extractor not in ("", extractor.name),
            f"it has {len(self.mean):,} features, not {width:,}": len(self.mean) != width,
            "it has negative means, which Inception never gives": "inception" in extractor.name and self.mean.min() < 0,
        }
        for fault in (fault for fault, found in faults.items() if found):
            raise UserError(f"{self.path} was not made by {extractor.name}: {fault}. Give its own --extractor.")
        record = {"statistics": self.path, "statistics_digest": digest_of(self.mean, self.covariance)}
        return record if self.extractor else record | {"unverified": UNVERIFIED.format(name=extractor.name)}
