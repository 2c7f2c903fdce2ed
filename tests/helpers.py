import io
import json
import pathlib
import signal

import jax
import numpy as np
from flax import traverse_util
from PIL import Image

from circlegan_jax import cli, load_config
from circlegan_jax.config.settings import Settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.models.design import Design, standing_variables
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.signals import StopRequests
from circlegan_jax.training.state import Player

ROOT = pathlib.Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
CLASS_NAMES = ["dark", "grey, <b>mid</b>", "../light $x$"]
TINY = {
    "steps": 6,
    "batch_size": 8,
    "log_every": 2,
    "sample_every": 3,
    "checkpoint_every": 3,
    "data.image_size": 8,
    "data.channels": 3,
    "generator.widths": (8, 4),
    "generator.latent_size": 6,
    "discriminator.widths": (4, 8),
}


def tiny_config(source, **overrides):
    """Double underscores stand for dots."""
    fields = {name.replace("__", "."): value for name, value in overrides.items()}
    return load_config("quickstart:circlegan", {**TINY, "data.source": str(source), **fields})


def tiny_flags(source, **overrides):
    fields = {**TINY, "data.source": source, **{name.replace("__", "."): value for name, value in overrides.items()}}
    return ["--config=quickstart:circlegan", *(f"--config.{name}={value}" for name, value in fields.items())]


def make_gan(config, num_classes=None, backend=None):
    settings = Settings.from_dict(config.to_dict())
    num_classes = settings.data.num_classes if num_classes is None else num_classes
    return GAN(settings.fitted(num_classes), backend or Backend(remat=settings.remat))


def write_npz(path, count=36, size=8, seed=0, class_names=CLASS_NAMES):
    """Noise whose brightness tells its class."""
    labels = np.arange(count) % len(class_names)
    images = np.random.default_rng(seed).integers(0, 60, (count, size, size, 3)) + 60 * labels[:, None, None, None]
    np.savez(path, images=images.astype(np.uint8), labels=labels, class_names=class_names)
    return path


def noise(seed, size=8):
    return np.random.default_rng(seed).integers(0, 256, (size, size, 3), np.uint8)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return buffer.getvalue()


def write_tree(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def circlegan(*arguments):
    cli.run([str(argument) for argument in arguments])


def kept_steps(workdir):
    return Workdir.at(workdir).kept_steps()


def metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def untimed_metrics(workdir):
    return [{**row, "seconds_per_step": 0} for row in metrics(workdir)]


def saved_leaves(workdir, step=None):
    return traverse_util.flatten_dict(Checkpoint.find(workdir, step).arrays("state"), sep="/")


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def relative_error(found, expected):
    return np.linalg.norm(flat(found) - flat(expected)) / np.linalg.norm(flat(expected))


def random_like(shapes, seed=0, scale=0.3):
    """Values for abstract variables, without compiling an init."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: np.asarray(scale * random.normal(size=leaf.shape), leaf.dtype), shapes)


def stop_at(monkeypatch, dispatch, number=signal.SIGTERM):
    """Sends a real signal after that many of this process's dispatches."""
    due = StopRequests.due
    monkeypatch.setattr(
        StopRequests, "due", lambda self: (self.asked + 1 == dispatch and signal.raise_signal(number)) or due(self)
    )


def flip_a_bit(path, at=0.5):
    content = bytearray(path.read_bytes())
    content[int(at * len(content))] ^= 4
    path.write_bytes(content)


def untrained(name, **overrides):
    """The generator of a quickstart or of a `folder` recipe with random weights, ready to sample."""
    gan = make_gan(load_config(name if "folder" in name else f"quickstart:{name}", overrides), 10)
    scale = 0.15 if "folder" in name else 0.3  # These have no tanh, and larger weights would clip every pixel.
    g = random_like(jax.eval_shape(gan.init, jax.random.key(0))[0], scale=scale)
    if prior := g.get("frozen", {}).get("prior"):
        prior["shares"] = np.float32(np.random.default_rng(0).dirichlet(np.ones(len(prior["means"])), 10))
    design, buffers = Design.of(gan.settings.to_dict()), Player.create(g).buffers
    standing = standing_variables(design, meshes.make_mesh(), 4, g["params"], buffers)
    return Model(gan.settings.to_dict(), jax.device_get(g | standing), list("0123456789"), 0, "raw")
