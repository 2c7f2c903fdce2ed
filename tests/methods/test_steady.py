"""The steady circle head: the paper's scores, with no reward for spoiling a few samples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_gan, random_like, relative_error, tiny_config

from circlegan_jax import UserError
from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.methods import Head
from circlegan_jax.methods.circle import relativistic_loss
from circlegan_jax.training.gan import Inputs


def slopes_of_gs_loss(name, along):
    """Against each fake's distance from the great circle. The first half of `along` is the reals'."""
    head, half = Head.registry[name]().module(0, LayerStyle()), len(along) // 2
    params = {"params": {"centers": np.zeros((1, 2)), "pivots": np.eye(2)[:1]}}

    def loss(along):
        score = head.apply(params, jnp.stack([along, jnp.sqrt(1 - along**2)], 1)).for_generator().score
        return relativistic_loss(score[half:], score[:half])

    return np.asarray(jax.grad(loss)(along))[half:]


def test_only_the_papers_head_pays_g_to_make_its_worst_sample_worse():
    along = np.float32([0.02] * 16 + [0.2] * 15 + [0.6])
    paper, steady = slopes_of_gs_loss("circle", along), slopes_of_gs_loss("steady_circle", along)
    assert paper[-1] < 0 < paper[0] and (steady > 0).all()

    scale = 5 / np.sqrt(np.mean(along**2))  # Eq. 5's slope, with the rms as a constant
    real, fake = -scale * along[:16], -scale * along[16:]
    pulls = 1 / (1 + np.exp(fake - real.mean())) + np.mean(1 / (1 + np.exp(fake.mean() - real)))
    np.testing.assert_allclose(steady, scale * pulls / 16, rtol=1e-4)


@pytest.mark.parametrize(("hold", "alone"), [("", False), ("rms", False), ("norms", False), ("rms,norms", True)])
def test_with_both_held_a_fakes_score_sends_gradient_to_no_other_image(data, hold, alone):
    gans = [make_gan(tiny_config(data, head__hold=one), 3) for one in ("", hold)]
    g, d = jax.device_put(random_like(jax.eval_shape(gans[0].init, jax.random.key(0))))
    real, fake = np.random.default_rng(0).uniform(-1, 1, (2, 4, 8, 8, 3)).astype(np.float32)
    inputs = Inputs(np.ones((4, 6), np.float32), np.arange(4) % 3, jax.random.key(0), real, np.arange(4) % 3)

    def first_score(fake, gan):
        return gan.judge(d, inputs, fake, for_g=True)[1].for_generator().score[0]

    (papers, _), (ours, slopes) = (jax.jit(jax.value_and_grad(first_score), static_argnums=1)(fake, x) for x in gans)
    assert float(ours) == pytest.approx(float(papers), rel=1e-5) and np.any(slopes[0]) and np.any(slopes[1:]) != alone
    if alone:
        of_d = [jax.jit(jax.grad(gan.discriminator_objective, has_aux=True))(d, g, inputs)[0] for gan in gans]
        assert relative_error(*of_d) < 1e-6


def test_norms_cannot_be_held_in_a_pass_that_d_shares(data):
    with pytest.raises(UserError, match="cannot hold their statistics"):
        make_gan(tiny_config(data, head__name="steady_circle", simultaneous=True), 3).settings.check_sound()
