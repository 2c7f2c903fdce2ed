"""Frozen features, codes, R3GAN and adaptive augmentation, each against a plain formula."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from helpers import make_gan, random_like, relative_error
from scipy.spatial.distance import cosine

from circlegan_jax import UserError, load_config
from circlegan_jax.layers import Backend
from circlegan_jax.methods import Update, Verdict, ada
from circlegan_jax.methods.pull import Pull
from circlegan_jax.methods.r3gan import R3GANLoss
from circlegan_jax.networks import codes, frozen_resnet, r3gan
from circlegan_jax.networks.base import View
from circlegan_jax.networks.light import Light
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.overview import parameter_totals
from circlegan_jax.training.state import Player
from circlegan_jax.training.step import both_gradients, draw, gradients

MESH = meshes.make_mesh(jax.devices()[:1])


def plain_resnet(weights, images, stages):
    def conv(name, x, stride=1):
        kernel, layout = weights[name]["kernel"], ("NHWC", "HWIO", "NHWC")
        padding = [(len(kernel) // 2,) * 2] * 2
        return (
            jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)
            + weights[name]["bias"]
        )

    x = jax.nn.relu(conv("conv1", ((images + 1) / 2 - frozen_resnet.MEAN) / frozen_resnet.DEVIATION, 2))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    for block in (f"layer{stage + 1}.{index}" for stage in range(stages) for index in (0, 1)):
        stride = 1 + (f"{block}.downsample.0" in weights)
        skip = conv(f"{block}.downsample.0", x, 2) if stride == 2 else x
        x = jax.nn.relu(skip + conv(f"{block}.conv2", jax.nn.relu(conv(f"{block}.conv1", x, stride))))
    return x


@pytest.mark.parametrize(
    ("backend", "limit"), [(Backend(), 1e-4), (Backend("gpu"), 1e-4), (Backend(round_frozen=True), 0.2)]
)
@pytest.mark.slow
def test_the_frozen_resnet_and_its_gradient_match_the_plain_one(backend, limit):
    shapes = frozen_resnet.kernel_shapes(2)
    weights = random_like(
        {name: {"kernel": np.zeros(s, "f"), "bias": np.zeros(s[-1], "f")} for name, s in shapes.items()}, scale=0.04
    )
    images = np.random.default_rng(0).uniform(-1, 1, (2, 24, 32, 3)).astype(np.float32)  # Its last map has an odd side.

    def ours(weights, images, stages):
        return frozen_resnet.feature_maps(frozen_resnet.laid_out(weights, backend), images, stages)[-1]

    def with_slopes(network):
        return jax.jit(jax.grad(lambda x, w: (jnp.square(y := network(w, x, 2)).sum(), y), has_aux=True))(
            images, weights
        )

    (slopes, maps), (expected_slopes, expected) = with_slopes(ours), with_slopes(plain_resnet)
    assert relative_error(maps, expected) < limit / 10 and relative_error(slopes, expected_slopes) < limit


@pytest.mark.parametrize("seed", range(3))
def test_drawn_codes_have_their_classs_moments_and_none_is_stored(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat([0, 1, 2], [900, 100, 2])
    rows = random.normal(size=(1002, 4)) + 6 * np.eye(4)[labels] + 8 * (random.random((1002, 1)) < 0.3) * np.eye(4)[3]
    rows[0] = 40  # An outlier would be a cluster of its own.
    family = Light(code_groups=24 << 2 * seed)
    prior, draws = codes.fitted_prior(rows, labels, family, 3), codes.CodePrior(family.code_groups, 3)
    assert np.linalg.norm(prior["means"][:, None] - rows, axis=2).min() > 0.02 and np.allclose(
        prior["shares"].sum(1), 1
    )
    z = random.normal(size=(20_000, 5)).astype(np.float32)
    for label, expected in enumerate((rows[:900], rows[900:1000], rows)):
        drawn = np.asarray(draws.apply({"frozen": prior}, z, np.full(len(z), label)))
        np.testing.assert_allclose(drawn.mean(0), expected.mean(0), atol=0.15)
        np.testing.assert_allclose(drawn.std(0), expected.std(0), rtol=0.2)
    labels = np.arange(50) % 2
    moved = codes.reseated(prior, z[:50], labels, labels > 0)
    np.testing.assert_allclose(*(draws.apply({"frozen": prior}, *x) for x in (moved, (z[:50], labels))), atol=1e-3)
    assert not codes.fitted_prior(rows[:1], labels[:1], family, 0)["means"].any()


def test_a_smaller_spread_narrows_each_mode_and_keeps_its_place_and_share():
    random = np.random.default_rng(0)
    rows, z = random.normal(size=(2000, 2)) + 20 * (np.arange(2000) < 500)[:, None], random.normal(size=(20_000, 3))
    prior = codes.fitted_prior(rows, np.zeros(2000, int), Light(code_groups=3, code_spread=0.5), 0)
    drawn = np.asarray(codes.CodePrior(3, 0).apply({"frozen": prior}, z, np.zeros(len(z), int)))
    is_far = drawn.sum(1) > 20
    assert is_far.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_allclose([drawn[is_far].mean(0) - 20, drawn[~is_far].mean(0)], 0, atol=0.15)
    assert (drawn[is_far] @ [1, -1]).std() == pytest.approx(0.5 * 2**0.5, rel=0.1)  # across the line between the modes


@pytest.mark.parametrize("kept", [1, 0.25, 0])
def test_a_noised_code_keeps_its_labels_gaussian_and_a_share_of_itself(kept):
    random, family = np.random.default_rng(0), Light(code_size=2, code_groups=5, code_spread=0.8)
    group = np.arange(16_000) % 4  # Each label has two modes, and the labels overlap.
    labels, centres = group % 2, np.array([[0, 0], [1, 1], [0, 12], [1, 13]])
    rows = centres[group] + random.normal(size=(16_000, 2)) @ [[1, 0.5], [0, 1]]
    prior = jax.tree.map(jnp.asarray, codes.fitted_prior(rows, labels, family, 2))
    seen = np.asarray(codes.noised(prior, family, jnp.asarray(rows), labels, random.normal(size=(16_000, 4)), kept))
    for index, centre in enumerate(centres):
        own, drawn = rows[group == index], seen[group == index]
        np.testing.assert_allclose(drawn.mean(0), centre, atol=0.08)
        np.testing.assert_allclose(np.cov(drawn.T)[0], [1, 0.5], atol=0.1)
        assert np.corrcoef(own[:, 0], drawn[:, 0])[0, 1] == pytest.approx(kept**0.5, abs=0.05)


@pytest.mark.slow
def test_the_pull_matches_its_formula():
    random = np.random.default_rng(0)
    shapes = (2, 3, 4, 4, 3), (2, 3, 4, 4, 5), (2, 3, 2, 2, 7)
    images, shallow, deep = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    verdicts = [Verdict(np.zeros(3), view=View(images[side], [shallow[side], deep[side]])) for side in (0, 1)]
    found = Pull(4, 2, 3).generator_terms(Update(*images, *verdicts, None, {}, 0, {}, kept=0.5))["pull"]

    whole = sum(np.mean(list(map(cosine, *maps.mean((2, 3))))) for maps in (shallow, deep))
    local = np.mean(list(map(cosine, *deep.reshape(2, -1, 7))))
    halved = (images[0] - images[1]).reshape(3, 2, 2, 2, 2, 3).mean((2, 4))
    pixels = np.sqrt(np.square(halved).mean((1, 2, 3))).mean()
    assert float(found) == pytest.approx(0.5 * (4 * whole + 2 * local + 3 * pixels), rel=1e-5)


def test_g_and_d_get_the_same_noised_codes_and_the_pull_fades_with_them():
    gan = make_gan(load_config("folder:pixels", {"data.image_size": 8, "batch_size": 4, "scale": 0.2}), 3)
    g, d = jax.jit(gan.init)(jax.random.key(0))
    d["frozen"] = random_like(d["frozen"])
    batches = np.random.default_rng(0).integers(0, 256, (1, 4, 8, 8, 3), np.uint8), np.array([[2, 2, 0, 2]])
    inputs = jax.jit(lambda: draw(gan, MESH, jax.random.key(1), batches)[1])()

    @jax.jit
    def after(passes):
        aged = dataclasses.replace(gan, passes=passes)
        coded = aged.with_codes(g, d, inputs)
        fake, _ = aged.generate(g, coded)
        on_real, on_fake, _ = aged.judge(d, coded, fake)
        whole_pull = gan.settings.objectives[-1].generator_terms(Update(None, fake, on_real, on_fake, None, {}, 0, {}))
        share = aged.generator_objective(g, d, inputs)[1].metrics["loss_g_pull"] / whole_pull["pull"]
        return [coded.codes, on_real.view.codes, on_fake.view.codes], share

    own, fresh = after(0.0)[0][0], inputs.z[:, 1:33] / 0.8  # A prior that is not yet fitted has means of 0.
    for passes, kept in [(0.0, 1), (10.0, 0.625), (20.0, 0.25), (900.0, 0.25)]:
        seen, share = after(passes)
        np.testing.assert_allclose(seen, [kept**0.5 * own + (1 - kept) ** 0.5 * fresh] * 3, rtol=1e-4, atol=1e-4)
        assert share == pytest.approx(kept, rel=1e-3)


@pytest.mark.slow
def test_one_pass_gives_each_network_the_gradient_of_its_own_objective():
    gan = make_gan(load_config("folder:pixels", {"data.image_size": 8, "batch_size": 4, "scale": 0.2}), 3)
    g, d = map(Player.create, jax.jit(gan.init)(jax.random.key(0)))
    d = d.replace(buffers=random_like(d.buffers))
    batches = np.random.default_rng(0).integers(0, 256, (1, 4, 8, 8, 3), np.uint8), np.array([[2, 2, 0, 2]])
    inputs = jax.jit(lambda: draw(gan, MESH, jax.random.key(1), batches)[1])()
    assert inputs.fake_labels.tolist() == [2, 2, 0, 2]
    (of_g, _), (of_d, _) = jax.jit(both_gradients, static_argnums=0)(gan, g, d, inputs)
    alone = jax.jit(gradients, static_argnums=0)
    assert relative_error(of_g, alone(gan.generator_objective, g, d, inputs)[0]) < 1e-4
    assert relative_error(of_d, alone(gan.discriminator_objective, d, g, inputs)[0]) < 1e-4


@pytest.mark.parametrize(
    ("setup", "totals"),
    [
        ("cifar10", (20_781_952, 21_280_512)),
        ("imagenet32", (82_914_304, 86_548_992)),
        ("imagenet64", (103_570_432, 107_205_120)),
        ("ffhq64", (22_429_824, 22_381_440)),
        ("ffhq256", (23_057_952, 23_009_568)),
    ],
)
def test_r3gan_has_the_published_sizes(setup, totals):
    assert tuple(parameter_totals(make_gan(load_config(f"r3gan:{setup}")), MESH).values()) == totals


def test_fastgan_has_its_published_size():
    fields = {
        "data.image_size": 256,
        "generator.latent_size": 256,
        "generator.widths": (1024, 512, 256, 128, 128, 64, 32),
    }
    assert parameter_totals(make_gan(load_config("folder", fields)), MESH)["G"] == 24_037_603


def test_r3gans_resampling_is_its_filter_and_that_filters_transpose():
    large, small = (jax.random.normal(jax.random.key(0), (1, *sides, 1)) for sides in ((8, 12), (4, 6)))
    taps = np.outer(*[np.array([1, 3, 3, 1]) / 8] * 2)
    expected = scipy.ndimage.correlate(np.asarray(large)[0, ..., 0], taps, mode="constant")[1::2, 1::2]
    np.testing.assert_allclose(r3gan.halved(large)[0, ..., 0], expected, atol=1e-6)
    assert float((r3gan.doubled(small) * large).sum()) == pytest.approx(
        4 * float((small * r3gan.halved(large)).sum()), rel=1e-5
    )


def update_with(real, fake, score, values=None):
    on_real, on_fake = (Verdict(score(x), labels=np.zeros(len(x), int)) for x in (real, fake))
    return Update(real, fake, on_real, on_fake, lambda x, *_: Verdict(score(x)), {}, jax.random.key(0), values)


def test_r3gans_loss_matches_its_formula():
    real, fake = np.random.default_rng(0).normal(size=(2, 5, 3, 3, 1)).astype(np.float32)
    update = update_with(real, fake, lambda x: jnp.square(x).sum((1, 2, 3)) / 2)  # Its gradient is the image.
    r, f = (np.square(x).sum((1, 2, 3)) for x in (real, fake))
    expected = {"adversarial": np.logaddexp(0, (f - r) / 2).mean(), "r1": 1.5 * r.mean(), "r2": 1.5 * f.mean()}
    assert R3GANLoss(3.0).discriminator_terms(update) == pytest.approx(expected, rel=1e-5)
    assert R3GANLoss().generator_terms(update)["adversarial"] == pytest.approx(np.logaddexp(0, (r - f) / 2).mean())


@pytest.mark.parametrize(("gap", "start", "expected"), [(9, 0.2, 0.3), (0, 0.2, 0.1), (0, 0.05, 0), (9, 0.75, 0.8)])
def test_adas_probability_follows_ds_lead(gap, start, expected):
    fake = np.linspace(100, 101, 10)
    update = update_with(fake + gap, fake, lambda x: x, {"added": start})
    assert ada.Adaptive(images_to_full=100).next_values(update)["added"] == pytest.approx(expected)
    assert ada.Adaptive(target=0).next_values(update)["added"] == pytest.approx(start)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_ada_changes_as_many_images_as_its_probability_says(channels):
    images = np.random.default_rng(0).uniform(-1, 1, (600, 8, 12, channels)).astype(np.float32)
    augment = jax.jit(lambda p: ada.Adaptive().augment(jax.random.key(0), images, {"added": p}))
    np.testing.assert_allclose(augment(0.0), images, atol=1e-5)
    # Of the twelve changes, two are coins, one is a die of four, and grey has no hue or saturation.
    expected = 0.9 ** (9 - 2 * (channels == 1)) * 0.95**2 * 0.925
    assert (np.abs(augment(0.1) - images).max((1, 2, 3)) < 1e-4).mean() == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("cifar10", {"generator.code_size": 8}, "Codes need fake_labels"),
        ("folder", {"generator.code_size": 0}, "pull needs codes"),
        ("folder", {"discriminator.pretrained": ""}, "pull as it is works on pretrained features"),
        ("folder", {"discriminator.updates": 2}, "must be 1"),
        ("folder", {"discriminator.widths": (8,) * 6}, "2 to 5 numbers"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(name, overrides, message):
    with pytest.raises(UserError, match=message):
        make_gan(load_config(name, overrides)).settings.check_sound()


def test_a_run_is_not_scored_by_imagenets_classes_if_its_critic_knows_them():
    def extractor(name, **overrides):
        evaluation = dataclasses.asdict(make_gan(load_config(name, overrides)).settings.evaluation)
        return evaluation["extractor"], "is" in evaluation["metrics"]

    assert extractor("folder") == extractor("imagenet128_features") == ("dinov2_small", False)
    assert (
        extractor("folder:pixels")
        == extractor("folder", **{"evaluation.extractor": "inception"})
        == ("inception", True)
    )
