"""Checks a job, and sizes it, before it runs."""

import dataclasses
import sys
from typing import Any

import jax
from clu import parameter_overview
from ml_collections import ConfigDict

from circlegan_jax.config.settings import Settings
from circlegan_jax.data.survey import Survey, survey
from circlegan_jax.layers.backend import Backend
from circlegan_jax.runs.loading import load
from circlegan_jax.runs.resuming import in_recipe_of
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import duration
from circlegan_jax.training import counts
from circlegan_jax.training.budget import USUAL_MINUTES, Budget, matrix_rate
from circlegan_jax.training.feeding import steps_per_dispatch
from circlegan_jax.training.finetuning import inherit_networks
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.overview import iteration_flops, summary
from circlegan_jax.training.run import check_batch
from circlegan_jax.training.state import abstract_state
from circlegan_jax.training.step import TrainStep
from circlegan_jax.training.targets import USABLE_BYTES, Accelerators

UNREAD = Survey("not read", None, None)
USUAL_SHARE = 0.3  # of a device's rate in large matrix products, which a step reaches


@dataclasses.dataclass(frozen=True)
class Plan:
    """What XLA makes of the step, for one device."""

    state_bytes: int  # with a dispatch's batches
    scratch_bytes: int
    iterations: int  # in a dispatch
    hlo: str

    @classmethod
    def compile(cls, gan: GAN, mesh: jax.sharding.Mesh) -> "Plan":
        iterations = steps_per_dispatch(gan, mesh.size)
        compiled = TrainStep(gan, mesh).compile(iterations)
        memory: Any = compiled.memory_analysis()
        return cls(memory.argument_size_in_bytes, memory.temp_size_in_bytes, iterations, compiled.as_text() or "")

    @property
    def peak_bytes(self) -> int:
        """A save holds a second copy of the state, but no scratch."""
        return self.state_bytes + max(self.scratch_bytes, self.state_bytes)

    def describe(self, target: Accelerators) -> list[str]:
        usable = USABLE_BYTES[target.kind]
        verdict = "It fits." if self.peak_bytes <= usable else "It does not fit: try remat=True, or more devices."
        lines = [
            f"Memory on each {target.kind}: {self.peak_bytes / 1e9:.1f} GB of the {usable / 1e9:.0f} that JAX may use "
            f"({self.state_bytes / 1e9:.1f} of state, {self.scratch_bytes / 1e9:.1f} of scratch). {verdict}"
        ]
        if target.platform == "tpu":
            return [*lines, "Compiling for a TPU in this way is untried."]
        found = counts.count(self.hlo, self.iterations)
        return [
            *lines,
            f"An iteration on each: {found.launches:,.0f} launches, {found.bytes_moved / 1e9:,.1f} GB moved, "
            f"{found.convolution_flops / 1e9:,.0f} GFLOP of convolutions; {self.iterations} to a dispatch.",
            "These are the compiler's counts, not times. They leave out cuDNN's workspace.",
        ]


def prepared_for(settings: Settings, target: Accelerators | None) -> tuple[GAN, jax.sharding.Mesh]:
    """The networks and the devices, for the classes that the config states."""
    if settings.finetune_from:
        source = load(settings.finetune_from).config
        settings = inherit_networks(in_recipe_of(settings, source), source)
    settings = settings.fitted(settings.data.num_classes)
    settings.check_sound()
    check_batch(settings, target.count if target else jax.device_count())
    backend = (target.backend if target else Backend.detect)(settings.precision, settings.remat)
    return GAN(settings, backend), meshes.make_mesh(target.devices() if target else None)


def guessed_seconds(gan: GAN, flops: float, devices: int) -> float:
    """For an iteration of so many FLOPs on this machine. A CPU's devices share its cores."""
    return flops / (USUAL_SHARE * (1 if gan.backend.platform == "cpu" else devices) * matrix_rate(gan.backend))


def dry_run(
    config: ConfigDict,
    target: str | None = None,
    check_data: bool = False,
    workdir: files.PathLike = ".",
    processes: int = 1,
    host_gb: float | None = None,
) -> str:
    """Checks a config, and returns a page of text on its parameters and its work. It trains nothing.

    With a `target` such as "h100:8", it compiles the step for that and says whether it fits. With `check_data`, it
    finds the data and checks the room for it: for that many `processes` in `workdir`, or with `host_gb`, on new
    machines that have that much room and reach only buckets.
    """
    settings, devices = Settings.from_dict(config.to_dict()), Accelerators.parse(target) if target else None
    job = Workdir.at(workdir).job(processes) if check_data else None
    data = settings.data
    found, classes, size = survey(data.source, data.target, data.reading, job, host_gb) if job else UNREAD
    if classes is not None:
        settings = dataclasses.replace(settings, data=dataclasses.replace(data, num_classes=classes))
    if devices and settings.minutes == "auto":
        settings = dataclasses.replace(settings, minutes=USUAL_MINUTES[devices.platform])
    if (budget := Budget.of(settings, None, 0, 0)) and settings.is_unsized:
        count = devices.count if devices else jax.device_count()
        settings = budget.sized(settings, size or sys.maxsize, count, bool(devices))
    gan, mesh = prepared_for(settings, devices)
    state, data = abstract_state(gan, mesh), gan.settings.data
    params = {"generator": state.generator.params, "discriminator": state.discriminator.params}
    lines = [
        parameter_overview.get_parameter_overview(params, include_stats=False),
        f"Data: {data.source or 'not set'}, {found}; {data.image_size} px, {data.num_classes} classes.",
        summary(gan, mesh),
    ]
    if (folder := Workdir.at(workdir)).kept_steps():
        lines.append(f"This describes a new run. The one in {folder} would resume as its config.json says.")
    if budget:
        lines.append(f"Time: {budget.minutes:g} minutes, which is its budget. The run measures how many steps that is.")
    if devices:
        lines += Plan.compile(gan, mesh).describe(devices)
        if gan.backend.blocked_attention and (
            config.generator.get("attention") or config.discriminator.get("attention")
        ):
            lines.append("Attention is counted in blocks. A real GPU gives it to cuDNN, which moves far fewer bytes.")
        return "\n".join(lines)
    lines.append(f"State: {sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) / 1e6:,.1f} MB.")
    lines.append(
        f"Work: {(flops := iteration_flops(gan)) / 1e9:,.1f} GFLOP an iteration at batch {settings.batch_size}."
    )
    if not budget:
        seconds = settings.steps * guessed_seconds(gan, flops, mesh.size)
        lines.append(f"Time: {duration(seconds)} here, by a rough guess. The run measures it in its first seconds.")
    return "\n".join(lines)
