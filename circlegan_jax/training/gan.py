"""G and D as the settings describe them, and the objective of each. Nothing here knows a method by name."""

import dataclasses
import re
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from circlegan_jax.layers.backend import Backend
from circlegan_jax.layers.linear import Dense
from circlegan_jax.methods import Terms, Verdict
from circlegan_jax.methods.augment import augment
from circlegan_jax.methods.penalties import gradient_penalty, orthogonal_penalty
from circlegan_jax.networks import GENERATORS, TRUNKS
from circlegan_jax.networks.base import Generator, Trunk, deinterleave, interleave
from circlegan_jax.settings import Settings

Variables = dict[str, Any]  # "params", and "spectral" for the vectors of spectral norm


@flax.struct.dataclass
class Inputs:
    """All that one update draws. The reals are absent from a G update that has no use for them."""

    z: jax.Array
    fake_labels: jax.Array
    key: jax.Array  # for dropout, augmentation and penalties
    real: jax.Array | None = None  # float32 in [-1, 1]
    real_labels: jax.Array | None = None


@flax.struct.dataclass
class Outcome:
    spectral: Variables
    metrics: Terms


class Discriminator(nn.Module):
    trunk: Trunk
    head: nn.Module
    classifier: nn.Module | None

    def __call__(self, images: jax.Array, labels: jax.Array, groups: int = 1) -> Verdict:
        embeddings = self.trunk(images, groups)
        logits = self.classifier(embeddings) if self.classifier else None
        return self.head(embeddings, labels).replace(logits=logits, labels=labels)


def separate(verdict: Verdict) -> tuple[Verdict, Verdict]:
    def part(index: int) -> Verdict:
        return jax.tree.map(lambda x: deinterleave(x)[index] if x.ndim else x, verdict)

    return part(0), part(1)


@dataclasses.dataclass(frozen=True)
class GAN:
    settings: Settings  # fitted to the data
    backend: Backend

    @property
    def generator(self) -> Generator:
        spec, data = self.settings.generator, self.settings.data
        return GENERATORS[spec.architecture](spec, self.backend, data.image_size, data.channels, data.num_classes)

    @property
    def discriminator(self) -> Discriminator:
        spec, num_classes = self.settings.discriminator, self.settings.data.num_classes
        backend = self.backend.twice_differentiable() if spec.gradient_penalty else self.backend
        trunk = TRUNKS[spec.architecture](spec, backend)
        classifier = Dense(num_classes, trunk.head_style) if spec.classifier and num_classes else None
        return Discriminator(trunk, self.settings.head.module(num_classes, trunk.head_style), classifier)

    @property
    def generator_needs_reals(self) -> bool:
        d = self.settings.discriminator
        return (
            self.settings.loss.relativistic or self.settings.head.couples_batch or (d.norm == "batch" and d.joint_batch)
        )

    def init(self, key: jax.Array) -> tuple[Variables, Variables]:
        g_key, d_key = jax.random.split(key)
        z, labels = jnp.zeros((2, self.settings.generator.latent_size)), jnp.zeros(2, jnp.int32)
        kept = ["params", "spectral"]
        images, g = self.generator.init_with_output(g_key, z, labels, mutable=kept)
        d = self.discriminator.init({"params": d_key, "dropout": d_key}, images, labels, mutable=kept)
        return {"spectral": {}, **g}, {"spectral": {}, **d}

    def judge(
        self, d: Variables, inputs: Inputs, fake: jax.Array, for_g: bool = False
    ) -> tuple[Verdict | None, Verdict, Variables]:
        """D's verdicts on the reals and the fakes, from one pass, and its next spectral vectors, unless it is for G."""
        images, labels, groups = fake, inputs.fake_labels, 1
        if inputs.real is not None and inputs.real_labels is not None:
            images, labels, groups = interleave(inputs.real, fake), interleave(inputs.real_labels, labels), 2
        verdict, updated = self._apply_discriminator(d, images, labels, inputs.key, groups, for_g)
        on_real, on_fake = separate(verdict) if groups == 2 else (None, verdict)
        return on_real, on_fake, updated.get("spectral", {})

    def discriminator_objective(self, d: Variables, g: Variables, inputs: Inputs) -> tuple[jax.Array, Outcome]:
        """What a D update minimises: L_D, and the head's side losses."""
        d = self._freeze(d)
        fake = self.generator.apply(g, inputs.z, inputs.fake_labels)
        assert isinstance(fake, jax.Array) and inputs.real is not None
        on_real, on_fake, spectral = self.judge(d, inputs, fake)
        assert on_real is not None
        terms = self.settings.loss.discriminator(on_real, on_fake) | on_real.penalties
        if weight := self.settings.discriminator.gradient_penalty:
            mix_key, pass_key = jax.random.split(jax.random.fold_in(inputs.key, 2))

            def score(images: jax.Array) -> jax.Array:
                return self._apply_discriminator(d, images, inputs.fake_labels, pass_key)[0].score

            terms["gradient"] = weight * gradient_penalty(score, inputs.real, fake, mix_key)
        metrics = _summed("loss_d", terms) | {f"loss_{name}": value for name, value in on_real.side_losses.items()}
        for side, verdict in (("real", on_real), ("fake", on_fake)):
            metrics |= {f"{name}_{side}": x.mean() for name, x in {"score": verdict.score, **verdict.monitors}.items()}
            metrics |= {f"{name}_{side}": x.sum(0) for name, x in verdict.histograms.items()}
        return metrics["loss_d"] + sum(on_real.side_losses.values()), Outcome(spectral, metrics)

    def generator_objective(self, g: Variables, d: Variables, inputs: Inputs) -> tuple[jax.Array, Outcome]:
        fake, updated = self.generator.apply(g, inputs.z, inputs.fake_labels, mutable=["spectral"])
        on_real, on_fake, _ = self.judge(d, inputs, fake, for_g=True)
        terms = self.settings.loss.generator(on_real, on_fake)
        if weight := self.settings.generator.orthogonal_penalty:
            terms["orthogonal"] = weight * orthogonal_penalty(g["params"])
        metrics = _summed("loss_g", terms)
        return metrics["loss_g"], Outcome(updated["spectral"], metrics)

    def _apply_discriminator(
        self, d: Variables, images: jax.Array, labels: jax.Array, key: jax.Array, groups: int = 1, for_g: bool = False
    ) -> Any:
        images = augment(jax.random.fold_in(key, 0), images, self.settings.augment)
        rngs = {"dropout": jax.random.fold_in(key, 1)}
        network = self.discriminator
        network = network.clone(trunk=network.trunk.clone(fakes_only=for_g))
        return network.apply(d, images, labels, groups, rngs=rngs, mutable=[] if for_g else ["spectral"])

    def _freeze(self, d: Variables) -> Variables:
        def frozen(name: str) -> bool:
            block = re.match(r"(?:block|norm)(\d+)", name)
            return block is not None and int(block[1]) < self.settings.discriminator.frozen_blocks

        trunk = {name: jax.lax.stop_gradient(p) if frozen(name) else p for name, p in d["params"]["trunk"].items()}
        return d | {"params": d["params"] | {"trunk": trunk}}


def _summed(name: str, terms: Terms) -> Terms:
    return {name: jnp.asarray(sum(terms.values()))} | {f"{name}_{term}": value for term, value in terms.items()}
