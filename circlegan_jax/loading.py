"""Opens a run, one of its checkpoints, or an export."""

import dataclasses
from typing import Any

from circlegan_jax import exports, files, runtime, schema
from circlegan_jax.checkpoints import Checkpoint
from circlegan_jax.errors import UserError
from circlegan_jax.fields import Weights
from circlegan_jax.sampling import Model


def load(path: files.PathLike, step: int | str | None = None, weights: Weights | None = None) -> Model:
    """The generator of a workdir, of a `checkpoints/STEP` folder, or of an export.

    `step` is a kept step, "best", or None for the latest. `weights` is "averaged", the default, or "raw".
    """
    runtime.use_compilation_cache()
    if exports.is_export(path):
        model = exports.read_model(path)
        if str(step or model.step) != str(model.step) or weights not in (None, model.weights):
            raise UserError(f"{path} is an export, which holds only the {model.weights} weights of step {model.step}.")
        return model
    return Checkpoint.find(path, step).model(schema.checked(weights or "averaged", Weights, "weights"))


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """What fine-tuning starts from."""

    model: Model
    discriminator: dict[str, Any]  # empty for an export without it

    @classmethod
    def open(cls, path: files.PathLike) -> "Pretrained":
        if exports.is_export(path):
            return cls(exports.read_model(path), exports.read_discriminator(path))
        checkpoint = Checkpoint.find(path)
        return cls(checkpoint.model("averaged"), checkpoint.discriminator())
