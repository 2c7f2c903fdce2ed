"""Opens a run, one of its checkpoints, or an export, and exports any of them."""

import dataclasses
from typing import Any

from circlegan_jax.config.sections import Weights
from circlegan_jax.models import exports
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.support import files, schema
from circlegan_jax.support.errors import UserError


def load(path: files.PathLike, step: int | str | None = None, weights: Weights | None = None) -> Model:
    """The generator of a workdir, of a `checkpoints/STEP` folder, or of an export.

    `step` is a kept step, "best", or None for the latest. `weights` is "averaged", the default, or "raw".
    """
    if exports.is_export(path):
        model = exports.read_model(path)
        if str(step or model.step) != str(model.step) or weights not in (None, model.weights):
            raise UserError(f"{path} is an export, which holds only the {model.weights} weights of step {model.step}.")
        return model
    return _model_of(Checkpoint.find(path, step), weights)


def _model_of(checkpoint: Checkpoint, weights: Weights | None) -> Model:
    return checkpoint.model(schema.checked(weights or "averaged", Weights, "weights"))


def export(
    workdir: files.PathLike,
    out: files.PathLike,
    step: int | str | None = None,
    weights: Weights | None = None,
    discriminator: bool = False,
) -> Model:
    """Writes a small folder `out` that `load` opens, and returns the model in it.

    `step` and `weights` are as in `load`. `discriminator` adds D, for those who will fine-tune it.
    """
    if discriminator:
        checkpoint = Checkpoint.find(workdir, step)
        exports.write_export(model := _model_of(checkpoint, weights), out, checkpoint.discriminator())
    else:
        exports.write_export(model := load(workdir, step, weights), out)
    return model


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
