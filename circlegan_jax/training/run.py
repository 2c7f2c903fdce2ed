"""Sets a run up in its workdir: its data, its networks, and the state that it starts from."""

import dataclasses
from typing import Any

import jax

from circlegan_jax.config.settings import Settings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.sources import absolute_source, open_source
from circlegan_jax.layers.backend import Backend
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs import resuming
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.runs.loading import load
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import say
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.training import finetuning
from circlegan_jax.training.budget import Budget
from circlegan_jax.training.calibration import calibrated
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.state import State, abstract_state, initial_state
from circlegan_jax.training.step import Controls, decayed

OPEN_ENDED = 2**31 - 1  # steps


def check_batch(settings: Settings, devices: int) -> None:
    if settings.batch_size % devices:
        raise UserError(
            f"batch_size is {settings.batch_size}, which {devices} devices cannot share equally. "
            f"Use a multiple of {devices}, or a number of devices that divides {settings.batch_size}."
        )


@dataclasses.dataclass(frozen=True)
class Run:
    workdir: Workdir
    gan: GAN
    mesh: jax.sharding.Mesh
    dataset: Dataset
    resumed: Checkpoint | None  # this workdir's latest
    parent: Checkpoint | None  # another run's, which this one branches from
    pretrained: Model | None  # what it is fine-tuned from, until it has a checkpoint
    budget: Budget | None = None

    @classmethod
    def open(cls, settings: Settings, workdir: Workdir, began: float = 0) -> "Run":
        """Makes every check that needs no compiling, and writes nothing but converted data."""
        resumed = Checkpoint.find(workdir.path) if workdir.kept_steps() else None
        parent = Checkpoint.find(settings.branch_from) if settings.branch_from and not resumed else None
        earlier = resumed or parent
        pretrained = load(settings.finetune_from) if settings.finetune_from and not earlier else None
        stored = earlier.meta["config"] if earlier else None
        if source := stored or (pretrained and pretrained.config):
            settings = resuming.in_recipe_of(settings, source)
        budget = Budget.of(settings, stored, earlier.step if earlier else 0, began)
        if stored and (stored["minutes"] or settings.minutes):
            settings = resuming.with_picks_of(stored, settings)
        if not budget:
            settings = dataclasses.replace(settings, minutes=stored["minutes"] if stored else 0.0)
        is_unsized = settings.is_unsized
        if resumed:
            settings, kept = resuming.with_stored_defaults(settings, resumed.meta["config"])
            if kept:
                say(f"The run keeps its own {listing(f'{field}={value}' for field, value in kept.items())}.")
        mesh, data = meshes.make_mesh(), settings.data
        if not budget or earlier or "batch_size" in resuming.told_fields(settings):
            check_batch(settings, mesh.size)
        if settings.discriminator.frozen_blocks and not (earlier or (pretrained and pretrained.read_discriminator())):
            raise UserError(
                "discriminator.frozen_blocks would freeze random weights. Set finetune_from to a run, "
                "or to an export made with --discriminator."
            )
        if pretrained:
            settings = finetuning.inherit_networks(settings, pretrained.config)
            data = settings.data
        elif earlier and (settings.finetune_from or earlier.meta["config"]["finetune_from"]):
            settings = finetuning.inherit_networks(settings, earlier.meta["config"])
            data = settings.data
        settings.fitted(max(data.num_classes, 2))  # A bad value is refused before the data is decoded.

        if earlier:
            data = dataclasses.replace(data, rules=earlier.meta["config"]["data"]["rules"])
        dataset = open_source(data.source, data.target, data.reading, workdir.job())
        say(f"Data: {dataset.describe()}")
        places = {"source": absolute_source(data.source), "data_dir": absolute_source(data.data_dir)}
        located = dataclasses.replace(data, **places, labels=data.reading.labels)  # type: ignore[arg-type]
        if budget:
            settings = budget.sized(settings, len(dataset), mesh.size) if is_unsized and not earlier else settings
            settings = dataclasses.replace(settings, minutes=budget.minutes, steps=OPEN_ENDED)
        settings = dataclasses.replace(settings, data=located).fitted(len(dataset.class_names))
        check_batch(settings, mesh.size)
        if not resumed:
            settings.check_sound()
        if earlier:
            resuming.check_continuation(earlier, settings, dataset, branching=not resumed)
        if parent and parent.step >= settings.steps:
            length = "minutes" if settings.minutes else "steps"
            raise UserError(
                f"branch_from is at step {parent.step:,}, and this run would end at {settings.steps:,}. "
                f"Raise --config.{length}, which counts the parent's too."
            )
        gan = GAN(settings, Backend.detect(settings.precision, settings.remat))
        return cls(workdir, gan, mesh, dataset, resumed, parent, pretrained, budget)

    @property
    def settings(self) -> Settings:
        return self.gan.settings

    @property
    def controls(self) -> Controls:
        return Controls.of(self.settings, len(self.dataset))

    @property
    def first_step(self) -> int:
        return earlier.step if (earlier := self.resumed or self.parent) else 0

    @property
    def class_names(self) -> list[str]:
        return self.dataset.class_names if self.settings.conditional else []

    def starting_state(self) -> State:
        if earlier := self.resumed or self.parent:
            state = State.from_tree(earlier.state(abstract_state(self.gan, self.mesh).to_tree()))
            say(f"{'Resuming' if self.resumed else 'Branching'} from step {earlier.step:,} ({earlier.path}).")
            return state
        state, d = initial_state(self.gan, self.mesh), {}
        if source := self.pretrained:
            theirs, d = source.data_class_names if source.config["conditional"] else [], source.read_discriminator()
            state = finetuning.transfer(state, source.variables, d, theirs, self.class_names)
        if self.gan.discriminator().observer:
            state = calibrated(state, self.gan, self.dataset, d.get("frozen", {}).get("observer", {}))
        return state

    def changed(self, **fields: Any) -> "Run":
        """With other values of settings that its compiled step does not depend on."""
        gan = dataclasses.replace(self.gan, settings=dataclasses.replace(self.settings, **fields))
        return dataclasses.replace(self, gan=gan)

    def new_schedule(self) -> str:
        """In words, if it goes on from a run of another length."""
        earlier = self.resumed or self.parent
        if not earlier or (old_steps := earlier.meta["config"]["steps"]) == self.settings.steps:
            return ""
        steps, lines = self.settings.steps, []
        for name, adam in (("G", self.settings.generator), ("D", self.settings.discriminator)):
            was, now = (
                float(decayed(adam.learning_rate, adam.decay_share, self.first_step, n)) for n in (old_steps, steps)
            )
            course = f"reaches 0 at step {steps:,}" if adam.decay_share else "stays there"
            lines.append(f"{name}'s learning rate goes from {was:.3g} to {now:.3g} and {course}")
        return f"steps was {old_steps:,} and is now {steps:,}, so the schedule changes: {'; '.join(lines)}."
