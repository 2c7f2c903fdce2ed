"""A generator as one ONNX file, which runs with no JAX."""

import json

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.models.design import Design, draw_known
from circlegan_jax.models.sampling import Model
from circlegan_jax.support import files, outputs
from circlegan_jax.support.errors import UserError


def write_onnx(model: Model, out: files.PathLike) -> None:
    """Inputs `z` (float32) and `labels` (int64). The output, `images`, is float32 NHWC in [-1, 1]."""
    try:
        from onnx import TensorProto, helper

        from circlegan_jax.models.onnx_graph import BATCH, OPSET, Graph
    except ModuleNotFoundError as error:
        raise UserError(
            "Writing ONNX needs the onnx extra: `make setup EXTRAS=onnx`, or `pip install onnx`."
        ) from error

    generator, classes = Design.of(model.config, "any").module, len(model.class_names)

    def draw(z: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.clip(draw_known(generator, model.variables, z, labels, classes), -1, 1)

    graph = Graph("z")
    shapes = jax.ShapeDtypeStruct((BATCH, model.latent_size), np.float32), jax.ShapeDtypeStruct((BATCH,), np.int32)
    graph.node("Identity", graph.call(draw, shapes, ["z", graph.cast("labels", np.int32)]), name="images")
    z, labels, images = (
        helper.make_tensor_value_info(name, kind, ("batch", *shape))
        for name, kind, shape in (
            ("z", TensorProto.FLOAT, (model.latent_size,)),
            ("labels", TensorProto.INT64, ()),
            ("images", TensorProto.FLOAT, model.design.setup.image_shape),
        )
    )
    written = helper.make_model_gen_version(
        graph.finish([z, labels], [images]),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name=outputs.MARK.decode(),
    )
    helper.set_model_props(written, {"class_names": json.dumps(model.class_names), "step": str(model.step)})
    files.write_bytes(files.resolve(out), written.SerializeToString())
