import jax
import jax.numpy as jnp
import pytest
from helpers import make_gan
from jax.sharding import AbstractMesh, AxisType

from benchmarks.collectives import collectives
from circlegan_jax import load_config
from circlegan_jax.layers.backend import Backend
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.step import TrainStep

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["imagenet128", "imagenet128_attention", "biggan_imagenet128"])
def test_full_size_steps_lower_for_256_accelerators(name):
    gan = make_gan(load_config(name, {"shard_optimizer": True}), backend=Backend("tpu", jnp.bfloat16))
    step = TrainStep(gan, AbstractMesh((256,), (meshes.AXIS,), (AxisType.Auto,)))
    exported = jax.export.export(step.jitted, platforms=("tpu", "cuda"))(*step.arguments)
    assert exported.nr_devices == 256 and "bf16" in exported.mlir_module()


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("circlegan_attention", {"augment": "color,translation,cutout", "data.flip": True}),
        ("ac_wgan_gp", {}),
        ("biggan", {}),
    ],
)
def test_only_sums_move_between_devices(method, overrides):
    """So the traffic does not grow with the batch."""
    config, found = load_config(f"quickstart:{method}", overrides | {"data.image_size": 16}), []
    config.generator.widths = config.discriminator.widths = (8, 8)
    config.discriminator.flat_blocks = 1
    config.generator.attention = (16,) * len(config.generator.attention)
    for config.batch_size in (8, 24):
        step = TrainStep(make_gan(config, backend=Backend("tpu")), meshes.make_mesh())
        found.append(collectives(step.compile().as_text()))
    assert set(found[0]) == {"all-reduce"} and found[0]["all-reduce"].bytes == found[1]["all-reduce"].bytes


def test_a_sharded_optimizer_gathers_each_weight_once_and_nothing_else():
    overrides = {"data.image_size": 8, "batch_size": 8, "generator.widths": "32,32", "discriminator.widths": "32,32"}
    gan = make_gan(load_config("quickstart:circlegan", overrides | {"shard_optimizer": True}), backend=Backend("tpu"))
    step = TrainStep(gan, meshes.make_mesh())
    found, state = collectives(step.compile().as_text()), step.arguments[0]
    weights = 4 * sum(leaf.size for leaf in jax.tree.leaves((state.generator.params, state.discriminator.params)))
    assert set(found) == {"all-reduce", "all-gather"} and 0.9 * weights < found["all-gather"].bytes <= weights
