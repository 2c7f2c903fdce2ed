"""Each head, loss, penalty and augmentation against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import flat, random_like
from scipy.special import log_expit, log_softmax

from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.methods import Head, Loss, Update, Verdict, augment
from circlegan_jax.methods.penalties import gradient_penalty, orthogonal_penalty
from circlegan_jax.methods.sphere import distance_to_north

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
R, F = RANDOM.normal(size=(2, 6)).astype(np.float32) * 2
R_LOGITS, F_LOGITS = RANDOM.normal(size=(2, 6, 3)).astype(np.float32)
R_LABELS, F_LABELS = RANDOM.integers(0, 3, (2, 6))
EMBEDDINGS = RANDOM.normal(size=(6, 5)).astype(np.float32)


def entropy(logits, labels):
    return -log_softmax(logits, axis=1)[np.arange(6), labels].mean()


def rms(x):
    return np.sqrt(np.mean(x**2))


R_CLASS, F_CLASS = entropy(R_LOGITS, R_LABELS), entropy(F_LOGITS, F_LABELS)
R_ALL, F_ALL = np.c_[R_LOGITS, -R], np.c_[F_LOGITS, -F]
AMGAN_D = entropy(R_ALL, R_LABELS) + entropy(F_ALL, 3)


@pytest.mark.parametrize(
    ("name", "options", "loss_d", "loss_g"),
    [
        (
            "relativistic",
            {},
            -log_expit(R - F.mean()).mean() - log_expit(R.mean() - F).mean() + R_CLASS,
            -log_expit(F - R.mean()).mean() - log_expit(F.mean() - R).mean() + F_CLASS,
        ),
        ("hinge", {}, np.maximum(1 - R, 0).mean() + np.maximum(1 + F, 0).mean() + R_CLASS, F_CLASS - F.mean()),
        ("wasserstein", {}, F.mean() - R.mean() + R_CLASS, 0.1 * F_CLASS - F.mean()),
        ("acgan", {}, -log_expit(R).mean() - log_expit(-F).mean() + R_CLASS + F_CLASS, F_CLASS - log_expit(F).mean()),
        ("amgan", {}, AMGAN_D, entropy(F_ALL, F_LABELS)),
        ("amgan", {"dynamic_labels": True}, AMGAN_D, entropy(F_ALL, F_LOGITS.argmax(1))),
    ],
)
def test_losses(name, options, loss_d, loss_g):
    real, fake = Verdict(R, logits=R_LOGITS, labels=R_LABELS), Verdict(F, logits=F_LOGITS, labels=F_LABELS)
    loss = Loss.registry[name](**options)
    assert sum(loss.discriminator(real, fake).values()) == pytest.approx(loss_d, abs=1e-5)
    assert sum(loss.generator(real, fake).values()) == pytest.approx(loss_g, abs=1e-5)


@pytest.mark.parametrize("name", [name for name, cls in Loss.registry.items() if "circlegan_jax" in cls.__module__])
def test_every_loss_takes_patches_that_agree_as_it_takes_their_image(name):
    def adversarial_terms(patches):
        def judge(images, labels, key, logits=None):
            score = images[:, 0, 0, 0]
            return Verdict(jnp.stack([score] * patches, 1) if patches else score, logits=logits, labels=labels)

        real, fake = (jnp.reshape(scores, (6, 1, 1, 1)) for scores in (R, F))
        verdicts = judge(real, R_LABELS, KEY, R_LOGITS), judge(fake, F_LABELS, KEY, F_LOGITS)
        update, loss = Update(real, fake, *verdicts, judge, {}, KEY, {}), Loss.registry[name]()
        return [terms(update)["adversarial"] for terms in (loss.discriminator_terms, loss.generator_terms)]

    np.testing.assert_allclose(adversarial_terms(4), adversarial_terms(0), rtol=1e-5)


def judged(name, **options):
    head = Head.registry[name](**options).module(3, LayerStyle("none", "glorot"))
    params = random_like(jax.eval_shape(head.init, KEY, EMBEDDINGS, R_LABELS)["params"])
    return params, head.apply({"params": params}, EMBEDDINGS, R_LABELS)


def test_projection_head():
    params, verdict = judged("linear")
    linear = EMBEDDINGS @ params["dense"]["kernel"][:, 0] + params["dense"]["bias"]
    np.testing.assert_allclose(
        verdict.score, linear + (params["embedding"]["kernel"][R_LABELS] * EMBEDDINGS).sum(1), atol=1e-5
    )


def test_sphere_head():
    params, verdict = judged("sphere", dimensions=4, moments=3)
    square = np.square(EMBEDDINGS @ params["dense"]["kernel"] + params["dense"]["bias"]).sum(1)
    distance = np.arccos((square - 1) / (square + 1))
    np.testing.assert_allclose(verdict.score, distance + distance**2 + distance**3, rtol=1e-4)
    np.testing.assert_allclose(distance_to_north(np.array([[0.0, 0], [0, 1]])), [np.pi, np.pi / 2], atol=1e-5)


@pytest.mark.parametrize("row", ["radius_loss", "center_loss", "circles", "score_norm", "l2_projection"])
def test_ablation_rows(row):
    params, verdict = judged("ablation", without=row)
    square = np.square(EMBEDDINGS).sum(1, keepdims=True)
    v = np.c_[2 * EMBEDDINGS, square - 1] / (square + 1) if row == "l2_projection" else EMBEDDINGS
    v, pivot = (
        x / np.linalg.norm(x, axis=1, keepdims=True)
        for x in (v - params["centers"][R_LABELS], params["pivots"][R_LABELS])
    )
    cos = (v * pivot).sum(1)
    sin = np.sqrt(1 - cos**2)
    scaled = np.arctan(sin / rms(sin) / (np.abs(cos) / rms(cos)))
    angles = {"radius_loss": scaled, "center_loss": scaled, "circles": np.where(cos > 0, scaled, np.pi - scaled)}
    np.testing.assert_allclose(verdict.score, 10 * angles.get(row, np.arccos(cos)), atol=1e-3)
    assert not verdict.penalties and bool(verdict.side_losses) == (row == "radius_loss")


@pytest.mark.parametrize("score", ["real", "add", "mult"])
def test_gradients_are_finite_at_the_singular_points(score):
    head = Head.registry["circle"](score=score).module(0, LayerStyle())
    params = {"centers": jnp.ones((1, 3)), "pivots": jnp.array([[2.0, 0, 0]])}

    @jax.jit
    @jax.grad
    def slopes(arguments):
        verdict = head.apply({"params": arguments[0]}, arguments[1])
        real, fake = Verdict(verdict.score[:2]), Verdict(verdict.score[2:])
        terms = Loss.registry["relativistic"]().discriminator(real, fake) | verdict.penalties | verdict.side_losses
        return sum(terms.values())

    # At the centre, along the pivot, against it, and on the great circle: mixed, then a whole batch of each.
    points = 1 + np.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0]], np.float32)
    for embeddings in (points, *(np.tile(point, (4, 1)) for point in points)):
        assert np.isfinite(flat(slopes((params, embeddings)))).all()


def test_gradient_penalty():
    real, fake = RANDOM.normal(size=(2, 5, 4, 4, 3)).astype(np.float32)
    weights = RANDOM.normal(size=(4, 4, 3))
    linear = gradient_penalty(lambda x: (x * weights).sum((1, 2, 3)), real, fake, KEY)
    assert linear == pytest.approx((np.linalg.norm(weights) - 1) ** 2, rel=1e-5)
    # The slope of x^2 / 2 is x, which is uniform from 1 to 3 here, and the mean of (x - 1)^2 is then 4/3.
    ones = np.ones((20_000, 1, 1, 1), np.float32)
    assert gradient_penalty(lambda x: x.ravel() ** 2 / 2, ones, 3 * ones, KEY) == pytest.approx(4 / 3, rel=0.03)


@pytest.mark.parametrize("shape", [(3, 3, 2, 4), (3, 10)])
def test_orthogonal_penalty_has_biggans_gradient(shape):
    kernel = RANDOM.normal(size=shape).astype(np.float32)
    slopes = jax.grad(orthogonal_penalty)({"conv": {"kernel": kernel}, "embedding": {"kernel": kernel}})
    w = kernel.reshape(-1, shape[-1]).T
    off_diagonal = w @ w.T * (1 - np.eye(len(w)))
    np.testing.assert_allclose(slopes["conv"]["kernel"], (2 * off_diagonal @ w).T.reshape(shape), atol=1e-3)
    assert not np.any(slopes["embedding"]["kernel"])


def test_color_changes_brightness_saturation_and_contrast_within_their_ranges():
    x = np.tile(RANDOM.normal(size=(1, 4, 4, 3)).astype(np.float32), (2000, 1, 1, 1))
    y = np.asarray(augment.color(KEY, x))
    brightness = y.mean((1, 2, 3)) - x.mean()
    contrast = y.mean(3).std((1, 2)) / x.mean(3).std((1, 2))
    saturation = y.std(3).mean((1, 2)) / x.std(3).mean((1, 2)) / contrast
    found = [(values.min(), values.max()) for values in (brightness, saturation, contrast)]
    np.testing.assert_allclose(found, [(-0.5, 0.5), (0, 2), (0.5, 1.5)], atol=0.01)


def test_translation_gives_every_shift_and_nothing_else():
    image = np.arange(1, 257, dtype=np.float32).reshape(16, 16)
    found = {one.tobytes() for one in np.asarray(augment.translation(KEY, np.tile(image[..., None], (500, 1, 1, 1))))}
    assert found == {np.pad(image, 2)[i : i + 16, j : j + 16].tobytes() for i, j in np.ndindex(5, 5)}


def test_cutout_gives_every_box_and_nothing_else():
    expected = set()
    for row, column in np.ndindex(9, 9):
        mask = np.ones((8, 8), np.float32)
        mask[max(row - 2, 0) : row + 2, max(column - 2, 0) : column + 2] = 0
        expected.add(mask.tobytes())
    assert {one.tobytes() for one in np.asarray(augment.cutout(KEY, jnp.ones((2000, 8, 8, 1))))} == expected
