import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import flat, random_like, relative_error

from circlegan_jax.layers.attention import Attention
from circlegan_jax.layers.backend import Backend
from circlegan_jax.layers.dropout import dropout
from circlegan_jax.layers.kernels import LayerStyle, spectral_norm, weight_norm
from circlegan_jax.layers.linear import Conv1x1, Conv3x3, Deconv, Dense, StridedConv, class_rows
from circlegan_jax.layers.norms import BatchNorm, LayerNorm
from circlegan_jax.layers.softmax_attention import in_blocks

KEY = jax.random.key(0)
PLAIN = LayerStyle("none", "glorot")
matmul = functools.partial(jnp.matmul, precision="highest")  # A GPU would round the plain forms' inputs.


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def as_drawn(x, kernel, resample):
    """Upsample, convolve tap by tap, and pool."""
    x = x.repeat(2, 1).repeat(2, 2) if resample == "up" else x
    (_, h, w, _), edge = x.shape, len(kernel) // 2
    padded = jnp.pad(x, ((0, 0), (edge, edge), (edge, edge), (0, 0)))
    y = sum(matmul(padded[:, i : i + h, j : j + w], kernel[i, j]) for i, j in np.ndindex(kernel.shape[:2]))
    return (y[:, ::2, ::2] + y[:, 1::2, ::2] + y[:, ::2, 1::2] + y[:, 1::2, 1::2]) / 4 if resample == "down" else y


def assert_same_to_the_second_derivative(ours, plain, *arguments, within=2e-5):
    def derivatives(function):
        def loss(*args):
            return jnp.sin(function(*args)).sum()

        def penalty(*args):
            return jnp.square(jax.grad(loss)(*args)).sum()

        every = tuple(range(len(arguments)))
        return jax.jit(lambda *args: (function(*args), *jax.grad(loss, every)(*args), *jax.grad(penalty, every)(*args)))

    for found, expected in zip(derivatives(ours)(*arguments), derivatives(plain)(*arguments), strict=True):
        assert relative_error(found, expected) < within


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("resample", ["same", "up", "down"])
@pytest.mark.parametrize(("shape", "outputs"), [((2, 12, 10, 3), 4), ((1, 2, 2, 16), 4), ((2, 8, 6, 16), 17)])
def test_fused_convolutions_match_the_plain_form_to_the_second_derivative(platform, resample, shape, outputs):
    ours, plain = (functools.partial(conv, resample=resample) for conv in (Backend(platform).conv3x3, as_drawn))
    assert_same_to_the_second_derivative(
        ours, plain, normal(0, *shape), normal(1, 3, 3, shape[-1], outputs) / shape[-1]
    )


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("size", "side"), [(3, 2), (4, 2), (4, 6)])
def test_deconv_matches_written_out_zeros_to_the_second_derivative(platform, size, side):
    def ours(x, kernel):
        return Deconv(2, LayerStyle("none", "glorot", Backend(platform)), False, size).apply(
            {"params": {"kernel": kernel}}, x
        )

    def plain(x, kernel):
        return jax.lax.conv_transpose(x, kernel, (2, 2), "SAME", precision="highest")

    assert_same_to_the_second_derivative(ours, plain, normal(0, 2, side, side, 3), normal(1, size, size, 3, 2) / 3)


@pytest.mark.parametrize("resample", ["up", "down"])
def test_a_1x1_conv_commutes_with_resampling(resample):
    x, params = normal(0, 2, 4, 4, 3), {"kernel": normal(1, 1, 1, 3, 5), "bias": normal(2, 5)}
    found = Conv1x1(5, PLAIN, resample=resample).apply({"params": params}, x)
    np.testing.assert_allclose(found, as_drawn(x, params["kernel"], resample) + params["bias"], atol=1e-5)


@pytest.mark.parametrize("size", [3, 4])
def test_deconv_is_the_transpose_of_the_strided_conv(size):
    large, small, kernel = normal(0, 1, 8, 8, 2), normal(1, 1, 4, 4, 3), normal(2, size, size, 2, 3)
    down = StridedConv(3, PLAIN, False, size).apply({"params": {"kernel": kernel}}, large)
    up = Deconv(2, PLAIN, False, size).apply({"params": {"kernel": kernel[::-1, ::-1].swapaxes(2, 3)}}, small)
    same = jax.lax.conv_general_dilated(large, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    np.testing.assert_allclose(down, same, atol=1e-5)
    assert (down * small).sum() == pytest.approx(float((up * large).sum()), rel=1e-4)


def test_the_direction_is_stored_as_drawn():
    params = Conv3x3(64, LayerStyle()).init(KEY, jnp.zeros((1, 2, 2, 32)))["params"]
    assert params["direction"].std() == pytest.approx(0.01, rel=0.02)
    assert np.abs(params["direction"]).max() <= 0.01 * 3**0.5 + 1e-8
    assert np.all(params["gain"] == 1) and not np.any(params["bias"])


def test_a_zero_kernel_has_finite_gradients():
    zero, ones = jnp.zeros((3, 4)), jnp.ones(4)
    assert np.isfinite(flat(jax.grad(lambda *args: weight_norm(*args).sum(), (0, 1))(zero, ones))).all()
    assert np.isfinite(jax.grad(lambda kernel: spectral_norm(kernel, ones)[0].sum())(zero)).all()
    assert np.any(spectral_norm(zero, ones)[1])


@pytest.mark.parametrize("shape", [(3, 3, 4, 6), (5, 20), (7, 1)])
def test_spectral_norm_converges_to_the_svd(shape):
    kernel, u, iterate = normal(0, *shape), normal(1, shape[-1]), jax.jit(spectral_norm)
    for _ in range(300):
        normalised, u = iterate(kernel, u)
    left, values, right = np.linalg.svd(kernel.reshape(-1, shape[-1]))
    np.testing.assert_allclose(normalised, kernel / values[0], atol=1e-5)
    # Eq. 9 of Miyato et al.
    slope = jax.grad(lambda kernel: spectral_norm(kernel, u)[0].sum())(kernel)
    expected = (1 - kernel.sum() / values[0] * np.outer(left[:, 0], right[0])) / values[0]
    np.testing.assert_allclose(slope, expected.reshape(shape), atol=1e-4)


def test_spectral_vectors_move_only_when_asked_to():
    layer, x = Dense(6, LayerStyle("spectral", "glorot")), normal(0, 2, 5)
    variables = layer.init(KEY, x)
    np.testing.assert_array_equal(layer.apply(variables, x), layer.apply(variables, x))
    _, updated = layer.apply(variables, x, mutable=["spectral"])
    assert not np.allclose(updated["spectral"]["u"], variables["spectral"]["u"])


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("leak", [0, 0.2])
@pytest.mark.parametrize("kind", ["batch", "groups", "layer"])
def test_norms_match_the_formula_to_the_second_derivative(platform, leak, kind):
    def formula(x, affine):
        axes = {"batch": (0, 1, 2, 3), "groups": (0, 2, 3), "layer": (2, 3, 4)}[kind]
        pairs = x.reshape(3, 2, 4, 4, 3)
        unit = (pairs - pairs.mean(axes, keepdims=True)) / jnp.sqrt(pairs.var(axes, keepdims=True) + 1e-3)
        y = unit.reshape(x.shape) * affine[0] + affine[1]
        return jnp.maximum(y, leak * y)

    def ours(x, affine):
        norm = {"batch": BatchNorm, "groups": functools.partial(BatchNorm, groups=2), "layer": LayerNorm}[kind]
        params = {"scale": affine[0], "shift": affine[1]}
        return norm(1e-3, leak=leak, backend=Backend(platform)).apply({"params": params}, x)

    assert_same_to_the_second_derivative(ours, formula, 3 + 2 * normal(0, 6, 4, 4, 3), normal(1, 2, 3), within=1e-4)


@pytest.mark.parametrize(("positions", "width"), [(24, 2), (21, 5)])
def test_attention_in_blocks_matches_the_formula_to_the_second_derivative(positions, width):
    def formula(query, key, value):
        weights = jnp.exp(matmul(query, key.mT))
        return matmul(weights / weights.sum(-1, keepdims=True), value)

    arguments = normal(0, 2, positions, width), normal(1, 2, 6, width), normal(2, 2, 6, 3)
    assert_same_to_the_second_derivative(functools.partial(in_blocks, rows=8), formula, *arguments)
    assert np.isfinite(in_blocks(1e3 * arguments[0], *arguments[1:], rows=8)).all()


@pytest.mark.parametrize("backend", [Backend("cpu"), Backend("tpu", remat=True)])
def test_attention_does_not_hold_its_whole_matrix(backend):
    gradient = jax.grad(lambda *args: backend.attend(*args).sum(), (0, 1, 2))
    plan = jax.jit(gradient).lower(*[jax.ShapeDtypeStruct((1, 16384, 8), jnp.float32)] * 3).compile().memory_analysis()
    assert plan.temp_size_in_bytes < 4 * 16384**2 / 4


def test_a_bias_gradient_is_summed_in_float32():
    """Rounded to bfloat16's eight bits, this sum would be 90,112."""
    layer, x = Conv1x1(1, LayerStyle("none", "glorot", Backend("gpu", jnp.bfloat16))), jnp.ones((1, 300, 301, 1))
    gradient = jax.grad(lambda variables: layer.apply(variables, x).astype(jnp.float32).sum())(layer.init(KEY, x))
    assert gradient["params"]["bias"] == 300 * 301


def test_gammas_gradient_is_summed_in_float32():
    layer = Attention("residual", LayerStyle("none", "glorot", Backend("gpu", jnp.bfloat16)))
    x = jnp.ones((1, 300, 301, 8), jnp.bfloat16)
    variables = jax.tree.map(jnp.ones_like, layer.init(KEY, x))
    gradient = jax.grad(lambda variables: layer.apply(variables, x).astype(jnp.float32).sum())(variables)
    assert gradient["params"]["gamma"] == pytest.approx(x.size * 8 * 5, rel=1e-4)


def test_dropout_has_the_papers_rate_and_scale_and_no_pattern():
    first, second = (np.asarray(dropout(jax.random.key(seed), jnp.ones((64, 16, 16, 32)), 0.3)) for seed in (0, 1))
    np.testing.assert_allclose(np.unique(first), [0, 0.7**-0.5], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.003)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(4))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.006


@pytest.mark.parametrize("kind", ["pooled", "full"])
def test_attention_matches_a_loop(kind):
    layer, x = Attention(kind, PLAIN), normal(0, 2, 4, 6, 16)
    params = random_like(jax.eval_shape(layer.init, KEY, x)["params"])

    def conv(name, pixels):
        return pixels @ params[name]["kernel"][0, 0] + params[name].get("bias", 0)

    side, expected = 2 if kind == "pooled" else 1, x.copy()
    for n, row, column in np.ndindex(x.shape[:3]):
        cells = [x[n, i : i + side, j : j + side] for i, j in itertools.product(range(0, 4, side), range(0, 6, side))]
        weights = np.exp([conv("query", x[n, row, column]) @ conv("key", cell).max((0, 1)) for cell in cells])
        mixed = weights / weights.sum() @ np.array([conv("value", cell).max((0, 1)) for cell in cells])
        expected[n, row, column] += params["gamma"] * (conv("out", mixed) if kind == "pooled" else mixed)
    np.testing.assert_allclose(layer.apply({"params": params}, x), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["pooled", "full", "residual"])
def test_attention_starts_as_the_identity(kind):
    x = normal(0, 2, 4, 4, 16)
    y, variables = jax.jit(Attention(kind, LayerStyle("spectral", "glorot")).init_with_output)(KEY, x)
    np.testing.assert_array_equal(y, x)
    assert kind == "full" or flat(variables["params"]).size == 5 * 16**2 // 4 + 1


def test_many_lookups_of_few_classes_match_indexing_and_scatter_nothing():
    table, slopes, labels = normal(0, 5, 3), normal(1, 3000, 3), np.random.default_rng(2).integers(0, 5, 3000)
    np.testing.assert_array_equal(class_rows(table, labels), table[labels])
    gradient = jax.jit(jax.grad(lambda table: (class_rows(table, labels) * slopes).sum()))
    np.testing.assert_allclose(gradient(table), [slopes[labels == label].sum(0) for label in range(5)], atol=1e-4)
    assert "stablehlo.scatter" not in gradient.lower(table).as_text()
