"""Our modules and our update against every value that the authors' release computed."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import relative_error
from reference_values import Reference

from circlegan_jax.layers.backend import Backend
from circlegan_jax.methods.circle import TAU
from circlegan_jax.training.state import Player, State
from circlegan_jax.training.step import Controls, gradients, update

EVERY_CASE = [(kind, score) for kind in ("unconditional", "conditional") for score in TAU]
ON_ACCELERATORS = [("conditional", "mult", "tpu"), ("conditional", "real", "gpu"), ("unconditional", "mult", "gpu")]
CASES = [(*case, None) for case in EVERY_CASE] + ON_ACCELERATORS
close = functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=0)


def measure(gan, reference):
    @jax.jit
    def everything(g, d, inputs):
        players = Player.create(g), Player.create(d)
        g_grads, g_outcome = gradients(gan.generator_objective, *players, inputs)
        d_grads, d_outcome = gradients(gan.discriminator_objective, *players[::-1], inputs)
        fake = gan.generator.apply(g, inputs.z, inputs.fake_labels)
        embeddings = gan.discriminator().trunk.apply(
            {"params": d["params"]["trunk"]}, jnp.concatenate([inputs.real, fake])
        )
        verdicts = gan.judge(d, inputs, fake)[:2]
        return {"G": g_grads, "D": d_grads}, g_outcome.metrics | d_outcome.metrics, fake, embeddings, verdicts

    return everything(*reference.variables(), reference.inputs(0, 0))


@pytest.mark.parametrize(
    ("kind", "score", "platform"), [CASES[0], *(pytest.param(*case, marks=pytest.mark.slow) for case in CASES[1:])]
)
def test_values_and_gradients(kind, score, platform):
    reference = Reference(kind)
    values = reference.values
    grads, metrics, fake, embeddings, verdicts = measure(
        reference.gan(score, platform and Backend(platform)), reference
    )

    close(fake, values["forward/fake"])
    close(embeddings, values["forward/embedding"])
    close(np.concatenate([verdict.score for verdict in verdicts]) / TAU[score], values[f"{score}/scores"])
    names = {"loss_center": "forward/loss_center", "loss_d_radius": "forward/loss_radius"}
    for side in "dg":
        names |= {f"loss_{side}": f"{score}/loss_{side}", f"loss_{side}_adversarial": f"{score}/loss_{side}_adv"}
        names |= {f"loss_{side}_class": f"forward/loss_{side}_class"} if reference.conditional else {}
    for ours, theirs in names.items():
        close(metrics[ours], values[theirs], err_msg=ours)
    if reference.conditional:
        close(np.concatenate([verdict.logits for verdict in verdicts]), values["forward/logits"])

    expected = reference.tree(f"{score}/grad/")
    assert jax.tree.structure(grads) == jax.tree.structure(expected)
    assert relative_error(grads["D"]["head"].pop("centers"), expected["D"]["head"].pop("centers")) < 1e-4
    assert relative_error(grads["D"], expected["D"]) < 1e-4
    assert relative_error(grads["G"], expected["G"]) < 1e-4


@pytest.mark.parametrize(("kind", "score"), EVERY_CASE)
@pytest.mark.slow
def test_four_iterations(kind, score):
    reference = Reference(kind)
    gan, state, losses = reference.gan(score), jax.jit(State.create)(*reference.variables()), []
    step = jax.jit(functools.partial(update, gan))
    for iteration in range(4):
        for_d = jax.tree.map(lambda x: x[None], reference.inputs(iteration, 0))
        state, metrics = step(state, for_d, reference.inputs(iteration, 1), Controls.of(gan.settings))
        losses.append(metrics)
    for name in ("loss_d", "loss_g"):
        np.testing.assert_allclose([row[name] for row in losses], reference.values[f"{score}/trajectory/{name}"], 5e-3)
    close(state.discriminator.params["head"]["centers"], reference.values[f"{score}/trajectory/centers"])


@pytest.mark.slow
def test_bfloat16_follows_float32_and_keeps_scores_in_float32():
    reference = Reference("conditional")
    grads, metrics, _, _, verdicts = measure(reference.gan("real", Backend.detect("bfloat16")), reference)
    assert {leaf.dtype for leaf in jax.tree.leaves((grads, metrics, verdicts[0].score))} == {jnp.dtype("float32")}
    for name in ("loss_d", "loss_g"):
        assert 0 < abs(metrics[name] / reference.values[f"real/{name}"] - 1) < 0.03
    for network, expected in reference.tree("real/grad/").items():
        assert relative_error(grads[network], expected) < {"D": 0.06, "G": 0.15}[network]
