"""What each command calls. Its flags arrive as keywords, without those that were not given.

Each imports only what it needs, so that a slip is reported before JAX has loaded.
"""

import os
import shlex
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

import circlegan_jax

NOTES = ("note", "duplicates", "leak", "unverified")


def train(config: str, overrides: dict[str, str], workdir: str = "", dry_run: bool = False, **checks: Any) -> None:
    began = time.monotonic()

    import jax

    from circlegan_jax.runs.resuming import config_to_resume
    from circlegan_jax.runs.workdir import default_workdir
    from circlegan_jax.support import runtime
    from circlegan_jax.support.console import say

    loaded = circlegan_jax.load_config(
        config_to_resume(config, workdir or default_workdir(config), overrides), overrides
    )

    if "target" in checks:
        jax.config.update("jax_platforms", "cpu")  # A real device may be in use, and is not needed.
    circlegan_jax.tune_process()
    if dry_run or checks.get("target") or checks.get("check_data"):
        say(circlegan_jax.dry_run(loaded, workdir=workdir or default_workdir(config), **checks))
    else:
        runtime.COMMAND_START[:] = [began]
        circlegan_jax.train(loaded, workdir or default_workdir(config))


def study(overrides: dict[str, str], vary: Sequence[tuple[str, list[str]]] = (), **flags: Any) -> None:
    from circlegan_jax.studies.workers import worker_count

    if len(dict(vary)) < len(vary):
        raise circlegan_jax.UserError("Give all of a field's values in one --vary, with commas.")
    judging = {f"evaluation.{name}": flags.pop(name) for name in ("metrics", "extractor") if name in flags}
    if worker_count(flags.get("workers")) == 1:  # Otherwise the devices are the workers'.
        circlegan_jax.tune_process()
    circlegan_jax.study(overrides=overrides | judging, vary=dict(vary), **flags)


def sample(**flags: Any) -> None:
    model, _ = _draw(circlegan_jax.save_samples, **flags)
    print(f"Wrote {flags['num']:,} images, from the {model.weights} weights of step {model.step:,}, to {flags['out']}")


def interpolate(**flags: Any) -> None:
    _draw(circlegan_jax.save_interpolation, **flags)
    print(f"Wrote {flags['out']}")


def nearest(**flags: Any) -> None:
    _, ratio = _draw(circlegan_jax.save_nearest, **flags)
    print(f"Wrote {flags['out']}. Under each training image is its rms difference from the sample, out of 255.")
    print(
        f"Samples lie {ratio:.2f} times as far from the data as its images do from each other. Far under 1 is copying."
    )


def project(**flags: Any) -> None:
    _, found = _draw(circlegan_jax.save_projection, **flags)
    print(f"Wrote {len(found.z):,} latents to {flags['out']}. Mean error: {found.errors.mean():.3f}, on [-1, 1].")


def attention(**flags: Any) -> None:
    _draw(circlegan_jax.save_attention, **flags)
    print(f"Wrote {flags['out']}")


def tsne(**flags: Any) -> None:
    _draw(circlegan_jax.save_tsne, **flags)
    print(f"Wrote {flags['out']}")


def evaluate(**flags: Any) -> None:
    import jax

    from circlegan_jax.evaluation.evaluator import shown
    from circlegan_jax.support.console import say

    circlegan_jax.tune_process()
    if jax.distributed.is_initialized():  # Its handler waits for a training step, and there will be none.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    scores = circlegan_jax.evaluate(**flags)
    protocol, hidden = scores.pop("protocol"), ("class_fids", "extractor_sha256", "reference_digest", *NOTES)
    say("; ".join(f"{name}: {value}" for name, value in protocol.items() if name not in hidden and value is not None))
    say("\n".join(f"{name:<28}{shown(name, value, protocol)}" for name, value in scores.items()))
    for name in sorted(protocol.keys() & NOTES):
        say(protocol[name])


def export(**flags: Any) -> None:
    from circlegan_jax.support.runtime import cached_compiling

    with cached_compiling():
        model = circlegan_jax.export(**flags)
    print(f"Exported the {model.weights} weights of step {model.step:,} to {flags['out']}")


def report(**flags: Any) -> None:
    import jax

    from circlegan_jax.support.runtime import cached_compiling

    jax.config.update("jax_platforms", "cpu")  # The run may be holding the accelerator.
    with cached_compiling():
        print(f"Wrote {circlegan_jax.write_report(**flags)}")


def prepare(**flags: Any) -> None:
    summary, source = circlegan_jax.prepare(**flags), shlex.quote(f"--config.data.source={flags['out']}")
    print(f"Prepared {summary}\nSome are shown in reals.png there. Train on it with {source}")


def download(source: str, data_dir: str = "", manual_dir: str = "") -> None:
    os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")  # TensorFlow would take the accelerator.

    from circlegan_jax.data.formats import tfds

    tfds.download(source.removeprefix("tfds:"), data_dir, manual_dir)
    print(f"{source} is ready in {tfds.root_folder(data_dir)}.")


def _draw(
    save: Callable[..., Any], workdir: str, step: Any = None, weights: Any = None, classes: str = "", **flags: Any
) -> tuple["circlegan_jax.Model", Any]:
    from circlegan_jax.data.classes import split_classes
    from circlegan_jax.support.runtime import cached_compiling

    with cached_compiling():
        model = circlegan_jax.load(workdir, step, weights)
        return model, save(model, classes=split_classes(classes, model.class_names) if classes else None, **flags)
