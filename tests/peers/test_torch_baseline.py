"""The benchmark's PyTorch side does the same work: it meets the authors' values, and SAGAN's are ours."""

import functools
import re

import jax
import numpy as np
import pytest
from flax import traverse_util
from helpers import make_gan, random_like, relative_error
from reference_values import Reference

from circlegan_jax import load_config

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")


def as_torch(tree, rename=lambda name: name):
    state = {}
    for name, value in traverse_util.flatten_dict(tree, sep=".").items():
        if name.endswith(("direction", "kernel")) and "embedding" not in name:
            value = value.transpose(3, 2, 0, 1) if value.ndim == 4 else value.T
        name = re.sub(r"block(\d)", r"blocks.\1", name).replace("head.", "").replace("kernel", "direction")
        state[rename(name)] = torch.tensor(np.array(value))
    return state


def arguments(inputs):
    real, real_labels, z, labels = map(torch.tensor, (inputs.real, inputs.real_labels, inputs.z, inputs.fake_labels))
    return real.permute(0, 3, 1, 2), real_labels.long(), z, labels.long()


def trainer_with(gan, states):
    from benchmarks.torch_baseline import Trainer

    trainer = Trainer(gan.settings.to_dict(), "cpu")
    for network, state in zip((trainer.g, trainer.d), states, strict=True):
        missing, unexpected = network.load_state_dict(state, strict=False)
        assert not unexpected and all(name.endswith((".u", "embedding.bias")) for name in missing)
    return trainer


@pytest.mark.parametrize("kind", ["unconditional", "conditional"])
@pytest.mark.parametrize("score", ["real", "add", "mult"])
def test_against_the_authors(kind, score):
    reference = Reference(kind)
    trainer = trainer_with(reference.gan(score), [as_torch(variables["params"]) for variables in reference.variables()])
    for for_d, network, name in ((True, trainer.d, "D"), (False, trainer.g, "G")):
        expected, params = as_torch(reference.tree(f"{score}/grad/")[name]), dict(network.named_parameters())
        grads = torch.autograd.grad(
            sum(trainer.losses(*arguments(reference.inputs(0, 0)), for_d)), [params[key] for key in expected]
        )
        assert relative_error([x.numpy() for x in grads], [x.numpy() for x in expected.values()]) < 1e-4
    losses = [
        [trainer.update(half == 0, *arguments(reference.inputs(i, half))).item() for half in (0, 1)] for i in range(4)
    ]
    np.testing.assert_allclose(
        np.transpose(losses), [reference.values[f"{score}/trajectory/loss_{side}"] for side in "dg"], 5e-3
    )


def test_sagan_against_ours():
    gan, inputs = (
        make_gan(load_config("quickstart:sagan", {"data.channels": 3, "generator.latent_size": 16}), 100),
        Reference("conditional").inputs(0, 0),
    )
    g, d = random_like(jax.eval_shape(gan.init, jax.random.key(0)))
    for _ in range(200):  # Settled vectors, since the two sides iterate the embedding from opposite ends.
        g["spectral"], d["spectral"] = settle(gan, g, d, inputs)
    d_spectral = d["spectral"] | {"head": {"dense": d["spectral"]["head"]["dense"]}}
    states = [
        as_torch(params, lambda name, at=at: name.replace("attention8", at))
        | as_torch(spectral, lambda name, at=at: name.replace("attention8", at))
        for params, spectral, at in (
            (g["params"], g["spectral"], "attention.0"),
            (d["params"], d_spectral, "attention.1"),
        )
    ]
    trainer = trainer_with(gan, states)
    for _ in range(500):
        trainer.d.embedding.kernel()
    assert trainer.losses(*arguments(inputs), True)[0].item() == pytest.approx(
        float(gan.discriminator_objective(d, g, inputs)[0]), rel=1e-3
    )
    assert trainer.losses(*arguments(inputs), False)[0].item() == pytest.approx(
        float(gan.generator_objective(g, d, inputs)[0]), rel=1e-3
    )


@functools.partial(jax.jit, static_argnums=0)
def settle(gan, g, d, inputs):
    return gan.generator_objective(g, d, inputs)[1].spectral, gan.discriminator_objective(d, g, inputs)[1].spectral
