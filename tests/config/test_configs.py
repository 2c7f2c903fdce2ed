import operator

import jax
import pytest
from helpers import ROOT, circlegan, make_gan

from benchmarks import speed
from circlegan_jax import UserError, load_config
from circlegan_jax.config import load_settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.config_files import shipped_configs
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.overview import iteration_flops, parameter_totals
from circlegan_jax.training.state import abstract_state
from circlegan_jax.training.step import TrainStep

MESH = meshes.make_mesh(jax.devices()[:1])
FEAT32 = {"generator.attention": "32", "discriminator.attention": "32"}
NO_ATTENTION = {"generator.attention": "()", "discriminator.attention": "()"}
RESIDUAL = {"generator.attention_kind": "residual", "discriminator.attention_kind": "residual"}
FLAT_Z = {"generator.hierarchical": False, "generator.latent_size": 128}
BIGGAN_CIFAR = {"discriminator.widths": (256,) * 4, "head.bias": True}


@pytest.mark.parametrize(
    ("name", "overrides", "totals"),
    [
        ("cifar10_unconditional", {}, (4_283_142, 1_089_920, 128)),
        ("stl10", {}, (4_948_742, 4_342_528, 256)),
        ("cifar10", {}, (4_310_790, 1_092_372, 1_280)),
        ("cifar100", {}, (4_587_270, 4_966_728, 51_200)),
        ("tiny_imagenet", {}, (6_345_990, 19_963_408, 204_800)),
        ("imagenet128", {}, (42_019_270, 41_536_592, 1_024_000)),
        ("sagan_imagenet128", NO_ATTENTION, (41_996_931, 39_443_137, 0)),
        ("sagan_imagenet128", FEAT32, (42_078_852, 39_463_618, 0)),
        ("sagan_imagenet128", {}, (42_017_412, 39_448_258, 0)),
        ("sagan_imagenet128", RESIDUAL, (42_017_412, 39_448_258, 0)),
        ("biggan_imagenet128", FLAT_Z | {"generator.conditioning": "table"}, (85_556_164, 87_982_370, 0)),
        ("biggan_imagenet128", FLAT_Z, (72_792_516, 87_982_370, 0)),
        ("biggan_imagenet128", {}, (70_433_988, 87_982_370, 0)),
        ("biggan_imagenet128:ch64", {}, (31_978_628, 39_448_258, 0)),
        ("projection_sngan_cifar10", BIGGAN_CIFAR, (4_304_387, 4_207_361, 0)),
        ("sngan_cifar10", {}, (4_276_739, 1_053_824, 0)),
        ("projection_sngan_cifar10", {}, (4_304_387, 1_055_104, 0)),
        ("sngan_cifar10:stl10", {}, (4_878_083, 10_141_441, 0)),
        ("projection_sngan_cifar10:imagenet128", {}, (41_996_931, 30_041_857, 0)),
        ("wgan_gp_cifar10", {}, (1_204_483, 1_053_825, 0)),
        ("ac_wgan_gp_cifar10", {}, (1_218_307, 1_055_115, 0)),
        ("sagan_deconv_imagenet64", {}, (3_832_885, 3_175_299, 0)),
        ("amgan_cifar10", {"generator.conditioning": "none", "loss.dynamic_labels": True}, (4_743_846, 1_559_382, 0)),
        ("spheregan_cifar10:convnet", {"discriminator.norm": "none"}, (3_804_736, 3_451_584, 0)),
    ],
)
@pytest.mark.slow
def test_parameter_counts(name, overrides, totals):
    assert tuple(parameter_totals(make_gan(load_config(name, overrides)), MESH).values()) == tuple(filter(None, totals))


@pytest.mark.parametrize("name", [*shipped_configs(), "sagan_deconv_imagenet64:imagenet128"])
@pytest.mark.slow
def test_every_shipped_config_traces_at_full_size(name):
    step = TrainStep(make_gan(load_config(name), backend=Backend("tpu", jax.numpy.bfloat16)), MESH)
    assert {"loss_d", "loss_g"} <= set(step.metric_shapes)
    gammas = sum(
        len(network.get("attention", ())) for network in (load_config(name).generator, load_config(name).discriminator)
    )
    assert sum(metric.startswith("gamma_") for metric in step.metric_shapes) == gammas


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.slow
def test_cifar10_stays_within_its_flop_budget(platform):
    assert 250e9 < iteration_flops(make_gan(load_config("cifar10"), backend=Backend(platform))) <= 810e9


@pytest.mark.parametrize(
    ("size", "channels", "classes"),
    [(28, 1, 10), (32, 3, 0), (48, 1, 2), (64, 3, 200), (96, 3, 5), (128, 1, 0), (256, 3, 3)],
)
@pytest.mark.parametrize("recipe", ["features", "light", "circlegan"])
def test_the_folder_config_fits_its_networks(recipe, size, channels, classes):
    gan = make_gan(load_config(f"folder:{recipe}", {"data.image_size": size, "data.channels": channels}), classes)
    inputs = jax.numpy.zeros((2, gan.settings.generator.network.latent_size)), jax.numpy.zeros(2, int)
    images = jax.eval_shape(gan.generator.apply, abstract_state(gan, MESH).generator.variables, *inputs)
    assert images.shape == (2, size, size, channels)
    assert 4 <= size >> len(gan.settings.generator.network.widths) - (recipe != "light") < 8


def test_overrides_are_read_as_their_fields_types():
    texts = {
        "steps": "1e4",
        "augment": "(color,cutout)",
        "generator.widths": "8,4",
        "data.source": "123",
        "remat": "true",
    }
    config = load_config(
        "cifar10", texts | {"head.name": "sphere", "head.moments": "5", "generator.learning_rate": "1"}
    )
    assert (config.steps, config.augment, config.generator.widths) == (10_000, ("color", "cutout"), (8, 4))
    assert (config.data.source, config.remat, config.generator.learning_rate) == ("123", True, 1.0)
    assert config.head.to_dict() == {"name": "sphere", "dimensions": 1024, "moments": 5}


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("stpes", "5", "no field stpes. Did you mean steps"),
        ("generator.learning_rat", "1", "Did you mean generator.learning_rate"),
        ("steps", "many", "steps must be a whole number"),
        ("steps", "0", "steps must be at least 1"),
        ("generator.learning_rate", "nan", "generator.learning_rate must be a finite number"),
        ("discriminator.dropout", "1", "discriminator.dropout must be at least 0 and below 1"),
        ("head.score", "best", "head.score must be one of real, add, mult"),
        ("head.name", "square", "head.name must be one of"),
        ("data.channels", "2", "data.channels must be one of 1, 3"),
        ("data.image_size", "36", "must be a multiple of 8, not 36"),
        ("generator.attention", "64", "generator.attention=.* among 8, 16, 32"),
        ("generator.widths", "8,x", "Each item of generator.widths"),
        ("generator.conditioning", "none", "Set conditional=False"),
        ("schedules.discriminator.dropout.to", "0.1", "discriminator.dropout cannot follow a schedule"),
        ("schedules.generator.beta1.to", "2", "schedules.generator.beta1.to must be at least 0 and below 1"),
        ("schedules.head.tau.end", "0", "end must be above its begin"),
        ("schedules.head.tau", "1", "Set one of schedules.head.tau.to"),
        ("regularisers.r9.weight", "1", "Each name in regularisers"),
        ("batch_size", "6", "batch_size is 6, which 4 devices"),
    ],
)
def test_a_bad_value_is_refused_by_name(field, value, message):
    with pytest.raises(UserError, match=message):
        circlegan("--config=cifar10", f"--config.{field}={value}", "--dry_run")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.data.sorce = 'x'", "no field data.sorce"),
        ("config.data.nope.x = 1", "line 4"),
        ("config = (", "SyntaxError"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(tmp_path, line, message):
    lines = [
        "from circlegan_jax import load_config",
        "def get_config():",
        " config = load_config('folder')",
        f" {line}",
        " return config",
    ]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "mine.py")


def test_a_dry_run_needs_no_data_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    circlegan("train", "--config", ROOT / "configs" / "cifar10.py", "--config.steps", "10", "--dry_run")
    assert "G 4,310,790, D 1,092,372, centres 1,280" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_the_benchmark_races_only_what_its_pytorch_side_implements():
    raced = ["quickstart:circlegan", "cifar10", *speed.GPU_ONLY]
    others = ["quickstart", "projection_sngan_cifar10", "wgan_gp_cifar10", "biggan_imagenet128", "amgan_cifar10"]
    assert [name for name in raced + others if speed.in_torch(load_settings(name))] == raced


@pytest.mark.parametrize(("shape", "quarter"), [("linear", 0.75), ("cosine", (1 + 0.5**0.5) / 2)])
@pytest.mark.parametrize("field", ["head.tau", "loss.generator_class_weight", "generator.beta1"])
@pytest.mark.slow
def test_a_schedule_takes_a_field_from_its_own_value_to_another(field, shape, quarter):
    schedule = {"to": 0.1, "shape": shape, "begin": 0.2, "end": 0.6}
    settings = load_settings("cifar10", [f"{field}=0.9", *(f"schedules.{field}.{k}={v}" for k, v in schedule.items())])
    values = [float(operator.attrgetter(field)(settings.at(progress))) for progress in (0, 0.2, 0.3, 0.6, 1)]
    assert values == pytest.approx([0.9, 0.9, 0.1 + 0.8 * quarter, 0.1, 0.1], abs=1e-6)
    assert "loss_g" in TrainStep(GAN(settings.fitted(10), Backend("tpu")), MESH).metric_shapes


def test_another_architecture_keeps_the_shared_fields_and_has_its_own():
    d = load_config("sngan_cifar10", {"discriminator.architecture": "amgan"}).discriminator
    assert (d.kernel_norm, d.updates) == ("spectral", 5) and "flat_blocks" not in d
    with pytest.raises(UserError, match=r"no field discriminator\.flat_blocks"):
        load_config("amgan_cifar10", {"discriminator.flat_blocks": 2})


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("wgan_gp_cifar10", "conditional=True", "never sees a label"),
        ("spheregan_cifar10", "conditional=True", "never sees a label"),
        ("wgan_gp_cifar10", "discriminator.norm=batch", "mixes the images"),
        ("wgan_gp_cifar10", "head.name=circle", "mixes the images"),
        ("amgan_cifar10", "remat=True", "nothing to recompute"),
    ],
)
def test_a_combination_that_would_be_silently_wrong_is_refused(name, field, message):
    with pytest.raises(UserError, match=message):
        circlegan(f"--config={name}", f"--config.{field}", "--dry_run")


@pytest.mark.parametrize(("name", "blocks"), [("sagan_imagenet128", 1), ("sagan_deconv_imagenet64", 3)])
def test_attention_is_frozen_with_its_block(name, blocks):
    gan = make_gan(load_config(name))
    trunk = gan.settings.discriminator.network
    layer = f"attention{max(trunk.attention)}"
    slopes = [jax.grad(lambda x, n=n: trunk.freeze({layer: x}, n, gan.setup)[layer])(1.0) for n in (blocks - 1, blocks)]
    assert slopes == [1, 0]
