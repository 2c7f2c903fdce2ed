"""Sizing a job with no device, and answering a slip with no JAX."""

import importlib.util

import jax
import pytest
from helpers import circlegan, tiny_flags

from circlegan_jax import UserError
from circlegan_jax.evaluation import features
from circlegan_jax.evaluation.classifier import Classifier
from circlegan_jax.layers.backend import Backend
from circlegan_jax.support.mesh import make_mesh, replicated
from circlegan_jax.training import counts
from circlegan_jax.training.targets import Accelerators

HAS_CUDA = any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))
WINDOW = "window={size=3x3 stride=2x2}, dim_labels=b01f_o01i->b01f"
PROGRAM = f"""HloModule step

%fused (p: f32[10]) -> f32[10] {{
  %p = f32[10]{{0}} parameter(0)
  ROOT %inner = f32[10]{{0}} negate(%p)
}}

%body (state: (bf16[2,9,9,3], bf16[5,3,3,3])) -> (bf16[2,9,9,3], bf16[5,3,3,3]) {{
  %state = (bf16[2,9,9,3], bf16[5,3,3,3]) parameter(0)
  %x = bf16[2,9,9,3] get-tuple-element(%state), index=0
  %w = bf16[5,3,3,3] get-tuple-element(%state), index=1
  %y = (bf16[2,4,4,5], u8[0]) custom-call(%x, %w), {WINDOW}, custom_call_target="__cudnn$convForward"
  %dx = (bf16[2,9,9,3], u8[0]) custom-call(%y#0, %w), {WINDOW}, custom_call_target="__cudnn$convBackwardInput"
  %dw = (bf16[5,3,3,3], u8[0]) custom-call(%x, %y#0), {WINDOW}, custom_call_target="__cudnn$convBackwardFilter"
  ROOT %next = (bf16[2,9,9,3], bf16[5,3,3,3]) tuple(%dx#0, %dw#0)
}}

ENTRY %main (a: f32[10], b: (bf16[2,9,9,3], bf16[5,3,3,3])) -> f32[10] {{
  %a = f32[10]{{0}} parameter(0)
  %b = (bf16[2,9,9,3], bf16[5,3,3,3]) parameter(1)
  %loop = (bf16[2,9,9,3], bf16[5,3,3,3]) while(%b), body=%body, backend_config={{"known_trip_count":{{"n":"4"}}}}
  ROOT %out = f32[10]{{0}} fusion(%a, %a), kind=kLoop, calls=%fused
}}
"""


def test_counts_match_a_count_by_hand():
    x, w, y = 2 * 9 * 9 * 3, 5 * 3 * 3 * 3, 2 * 4 * 4 * 5
    per_convolution = 2 * y * (3 * 3 * 3)
    assert counts.count(PROGRAM, 4) == counts.Counts(3 + 1 / 4, 3 * 2 * (x + w + y) + 80 / 4, 3 * per_convolution, 0)
    assert counts.count(PROGRAM.replace("stride=2x2", "lhs_dilate=2x2", 1), 4).missed_gradients == 1


@pytest.mark.parametrize(
    ("kind", "left", "right", "result", "labels"),
    [
        ("fprop", "2,9,9,3", "5,3,3,3", "2,4,4,5", "b01f_o01i->b01f"),
        ("dgrad", "2,4,4,5", "5,3,3,3", "2,9,9,3", "b01f_i01o->b01f"),
        ("wgrad", "2,9,9,3", "2,4,4,5", "5,3,3,3", "f01b_i01o->f01b"),
    ],
)
def test_a_fused_convolution_counts_as_a_called_one(kind, left, right, result, labels):
    inputs = f"  %a = bf16[{left}] parameter(0)\n  %b = bf16[{right}] parameter(1)\n  ROOT %c = bf16[{result}]"
    attributes = f"window={{size=3x3}}, dim_labels={labels}, convolution_kind={kind}"
    program = f"%inner () {{\n{inputs} convolution(%a, %b), {attributes}\n}}\n"
    program += f"ENTRY %main () {{\n{inputs} fusion(%a, %b), calls=%inner\n}}\n"
    assert counts.count(program) == counts.Counts(1, 2 * (486 + 135 + 160), 2 * 160 * 27, 0)


@pytest.mark.slow
def test_a_dry_run_for_a_target_compiles_the_step_and_says_if_it_fits(monkeypatch, capsys):
    if not HAS_CUDA:  # The CPU's compiler stands in.
        with pytest.raises(UserError, match="EXTRAS=cuda"):
            circlegan(*tiny_flags(""), "--dry_run", "--target=h100")
        monkeypatch.setattr(Accelerators, "devices", lambda self: jax.devices()[: self.count])
    circlegan(*tiny_flags(""), "--dry_run", "--target=H100:2")
    output = capsys.readouterr().out
    assert "Devices: 2 x" in output and "bfloat16" in output and "It fits." in output and " launches, " in output


@pytest.mark.parametrize(("target", "message"), [("h100:0", "KIND:COUNT"), ("a1", "h100, v4"), ("h100:3", "3 devices")])
def test_a_target_that_cannot_be_is_refused(target, message):
    with pytest.raises(UserError, match=message):
        circlegan("--config=cifar10", f"--target={target}")


@pytest.mark.skipif(not HAS_CUDA, reason="needs the cuda extra, though no GPU")
def test_the_classifier_compiles_for_a_gpu():
    """With Triton's products, jax 0.11 aborts on it."""
    mesh, network = make_mesh(Accelerators("h100").devices()), Classifier(8, 10, Backend("gpu"))
    images = jax.ShapeDtypeStruct((features.PER_DEVICE, 32, 32, 3), "uint8")
    shapes = jax.eval_shape(network.init, jax.random.key(0), images), images, images
    arguments = jax.tree.map(lambda x: x.update(sharding=replicated(mesh)), shapes)
    assert "cudnn" in features._jitted(network.apply, mesh).lower(*arguments).compile().as_text()


def test_tpu_slices_have_googles_shapes():
    shapes = {"v5e:4": "2x2", "v6e:8": "2x4", "v6e:128": "8x16", "v4:4": "2x2x1", "v5p:32": "2x4x4", "v4:64": "4x4x4"}
    assert {name: Accelerators.parse(name).slice_shape for name in shapes} == shapes
