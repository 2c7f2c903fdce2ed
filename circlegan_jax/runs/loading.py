"""Opens a run, one of its checkpoints, or an export, and exports any of them."""

from circlegan_jax.config.sections import Weights
from circlegan_jax.models import exports
from circlegan_jax.models.onnx_export import write_onnx
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files, hub, outputs, schema
from circlegan_jax.support.errors import UserError

OTHER_FORMATS = (".pt", ".pth", ".pkl", ".safetensors", ".tflite", ".h5", ".keras", ".npz", ".zip")


def load(path: files.PathLike, step: int | str | None = None, weights: Weights | None = None) -> Model:
    """The generator of a workdir, of a `checkpoints/STEP` folder, or of an export, which may be `hf://OWNER/NAME`.

    `step` is a kept step, "best", or None for the latest. `weights` is "averaged", the default, or "raw".
    """
    if exports.is_export(path):
        model = exports.read_model(path)
        if str(step or model.step) != str(model.step) or weights not in (None, model.weights):
            raise UserError(f"{path} is an export, which holds only the {model.weights} weights of step {model.step}.")
        return model
    return Checkpoint.find(path, step).model(schema.checked(weights or "averaged", Weights, "weights"))


def export(
    workdir: files.PathLike,
    out: files.PathLike,
    step: int | str | None = None,
    weights: Weights | None = None,
    discriminator: bool = False,
    overwrite: bool = False,
) -> Model:
    """Writes the generator to `out`, and returns it: as ONNX if `out` ends in .onnx, and otherwise as a folder.

    `load` opens the folder, which is also a Hugging Face repository. `step` and `weights` are as in `load`.
    `discriminator` adds D to it, for fine-tuning, `embed` and `realness`.
    """
    if hub.is_address(out):
        raise UserError("Export to a folder, and then upload that: hf upload OWNER/NAME FOLDER")
    suffix = files.resolve(out).suffix.lower()
    if suffix in OTHER_FORMATS or (suffix == ".onnx" and files.resolve(out).is_dir()):
        raise UserError(f"An export is a folder, or a file that ends in .onnx, so it cannot be written to {out}.")
    if suffix == ".onnx" and discriminator:
        raise UserError("An ONNX file holds only the generator. For --discriminator, export to a folder.")
    model = load(workdir, step, weights)
    if suffix == ".onnx":
        outputs.check_out(out, "onnx", overwrite)
        write_onnx(model, out)
    else:
        exports.write_export(model, out, discriminator, Workdir.at(model.path).scores())
    return model
