"""What must hold for every method."""

import dataclasses
import functools
import runpy

import jax
import numpy as np
import pytest
from flax import traverse_util
from helpers import ROOT, flat, make_gan, random_like, relative_error
from jax.interpreters.partial_eval import dce_jaxpr

from circlegan_jax import load_config
from circlegan_jax.layers.backend import Backend
from circlegan_jax.methods import Head, Loss
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.runs.saving import CheckpointWriter
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.state import abstract_state, initial_state, shardings_of
from circlegan_jax.training.step import Controls, TrainStep, draw, update
from circlegan_jax.training.tally import Tally

pytestmark = pytest.mark.slow

METHODS = {name: (name, {}) for name in runpy.run_path(str(ROOT / "configs" / "quickstart.py"))["METHODS"]} | {
    "ablation": ("circlegan", {"head.name": "ablation", "head.without": "l2_projection"}),
    "spheregan_convnet": (
        "spheregan",
        {"generator.architecture": "spheregan", "discriminator.architecture": "spheregan"},
    ),
    "codes": ("", {"head.name": "steady_circle"}),
    "features": ("folder", {"discriminator.widths": (8, 8), "precision": "float32"}),
    "r3gan": ("folder:r3gan", {"regularisers.ada.probability": 0.5, "discriminator.group_size": 4}),
    "augmented": (
        "circlegan",
        {"augment": "color,translation,cutout", "data.flip": True, "generator.batch_multiple": 2},
    ),
}


def tiny_gan(name, **changes):
    method, overrides = METHODS[name]
    fields = {"batch_size": 8, "data.image_size": 8, **overrides, **changes}
    if method.startswith("folder"):
        return make_gan(load_config(method, fields | {"scale": 0.25, "generator.latent_size": 6}), 3)
    config = load_config(f"quickstart:{method}".rstrip(":"), fields)
    config.generator.update(
        widths=(8, 8),
        latent_size=6,
        attention=(4 if method == "sagan_deconv" else 8,) * bool(config.generator.attention),
    )
    config.discriminator.update(widths=(8, 8), flat_blocks=1, attention=(4,) * bool(config.discriminator.attention))
    return make_gan(config, 3)


class Stepper:
    def __init__(self, gan, devices):
        self.gan, self.mesh = gan, meshes.make_mesh(jax.devices()[:devices])
        self.step = TrainStep(gan, self.mesh)
        self.compiled = self.step.compile()

    def __call__(self, state, **controls):
        random = np.random.default_rng(0)
        batches = tuple(
            random.integers(0, top, x.shape, x.dtype) for top, x in zip((256, 3), self.step.arguments[2], strict=True)
        )
        controls = dataclasses.replace(Controls.of(self.gan.settings), **controls)
        packed = self.step.pack(jax.device_put(state, shardings_of(abstract_state(self.gan, self.mesh))))
        arguments = (packed, Tally.empty(self.step.metric_shapes), batches, controls)
        placed = jax.device_put(jax.tree.map(np.array, arguments), shardings_of(self.step.arguments))
        state, tally = self.compiled(*placed)
        return jax.device_get(self.step.unpack(state)), jax.device_get(tally).means()


@pytest.fixture(scope="module", params=METHODS)
def stepper(request):
    return Stepper(tiny_gan(request.param), 4)


@pytest.fixture(scope="module")
def start(stepper):
    state = jax.device_get(initial_state(stepper.gan, stepper.mesh))
    if frozen := state.discriminator.buffers.get("frozen"):  # A run would fill them in.
        state.discriminator.buffers["frozen"] = random_like(frozen, scale=0.05)
    return state


def test_every_head_and_loss_is_covered():
    settings = [tiny_gan(name).settings for name in METHODS]
    for kind, registry in (("head", Head.registry), ("loss", Loss.registry)):
        shipped = {name for name, cls in registry.items() if cls.__module__.startswith("circlegan_jax")}
        assert {getattr(one, kind).name for one in settings} == shipped


def test_steps_are_finite(stepper, start):
    state = start
    for _ in range(3):
        state, metrics = stepper(state)
        assert np.isfinite(flat((state, metrics))).all()
    assert state.step == 3 and state.discriminator.adam.count == 3 * stepper.gan.settings.discriminator.updates
    for before, after in ((start.generator, state.generator), (start.discriminator, state.discriminator)):
        assert "spectral" not in before.buffers or relative_error(after.buffers, before.buffers) > 0
        np.testing.assert_equal(after.buffers.get("frozen"), before.buffers.get("frozen"))


def test_each_update_moves_only_its_own_network(stepper, start):
    only_d, only_g = (stepper(start, **{rate: np.float32(0)})[0] for rate in ("rate_g", "rate_d"))
    assert relative_error(only_d.generator.params, start.generator.params) == 0
    assert relative_error(only_d.discriminator.params, start.discriminator.params) > 0
    assert relative_error(only_g.discriminator.params, start.discriminator.params) == 0
    assert relative_error(only_g.generator.params, start.generator.params) > 0


def test_nothing_of_gs_update_reaches_d(stepper):
    def discriminator_after(state, for_d, for_g):
        return update(stepper.gan, state, for_d, for_g, Controls.of(stepper.gan.settings))[0].discriminator

    batches = tuple(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in stepper.step.arguments[2])
    for_d, for_g = jax.eval_shape(functools.partial(draw, stepper.gan, stepper.mesh), jax.random.key(0), batches)
    program = jax.make_jaxpr(discriminator_after)(abstract_state(stepper.gan, stepper.mesh), for_d, for_g).jaxpr
    _, used = dce_jaxpr(program, [True] * len(program.outvars))
    of_g = len(jax.tree.leaves(for_g))
    assert any(used[:-of_g]) and any(used[-of_g:]) == stepper.gan.settings.simultaneous


def test_spectral_vectors_move_once_in_each_update_of_their_own_network(stepper, start):
    after = stepper(start, rate_g=np.float32(0), rate_d=np.float32(0))[0]
    for name, times in (("generator", 1), ("discriminator", stepper.gan.settings.discriminator.updates)):
        before, now = (traverse_util.flatten_dict(getattr(state, name).variables) for state in (start, after))
        for _, *layer, _ in (path for path in before if path[0] == "spectral"):
            u = before["spectral", *layer, "u"]
            matrix = before["params", *layer, "kernel"].reshape(-1, len(u))
            u = np.linalg.matrix_power(matrix.T @ matrix, times) @ u
            np.testing.assert_allclose(now["spectral", *layer, "u"], u / np.linalg.norm(u), atol=1e-4)


def assert_same_step(first, second, start):
    """With the rates at 0, Adam's first moments are the gradients at the start. Random weights open every gamma."""
    players = {name: getattr(start, name) for name in ("generator", "discriminator")}
    start = start.replace(**{name: one.replace(params=random_like(one.params)) for name, one in players.items()})
    (one, one_metrics), (other, other_metrics) = (
        step(start, rate_g=np.float32(0), rate_d=np.float32(0)) for step in (first, second)
    )
    assert one_metrics == pytest.approx(other_metrics, rel=1e-4, abs=1e-5)
    assert relative_error(one.generator.adam.mu, other.generator.adam.mu) < 1e-4
    assert relative_error(one.discriminator.adam.mu, other.discriminator.adam.mu) < 1e-4


def test_the_gpus_forms_on_one_device_equal_the_cpus_on_four(stepper, start):
    assert_same_step(Stepper(dataclasses.replace(stepper.gan, backend=Backend("gpu")), 1), stepper, start)


def test_checkpoint_round_trip(stepper, start, tmp_path):
    state, abstract = stepper(start)[0], abstract_state(stepper.gan, stepper.mesh)
    writer = CheckpointWriter(Workdir.at(tmp_path), 1, 0)
    writer.save(jax.device_put(state, shardings_of(abstract)).to_tree(), {}, {"step": 1})
    writer.close()
    jax.tree.map(np.testing.assert_array_equal, Checkpoint.find(tmp_path).state(abstract.to_tree()), state.to_tree())


@pytest.mark.parametrize("name", ["circlegan_attention", "biggan"])
def test_remat_and_sharded_optimizer_change_nothing(name):
    plain, lean = Stepper(tiny_gan(name), 4), Stepper(tiny_gan(name, remat=True, shard_optimizer=True), 4)
    moment = abstract_state(lean.gan, lean.mesh).generator.adam.mu["dense"]["kernel"]
    assert np.prod(moment.sharding.shard_shape(moment.shape)) == moment.size // 4
    assert_same_step(plain, lean, jax.device_get(initial_state(plain.gan, plain.mesh)))
