"""G and D as the settings describe them, and the objective of each. It knows no method or network by name."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from flax import traverse_util

from circlegan_jax.config.settings import Settings
from circlegan_jax.layers import Backend
from circlegan_jax.methods import Terms, Update, Verdict
from circlegan_jax.methods.base import Objective
from circlegan_jax.methods.discriminator import Discriminator
from circlegan_jax.networks.base import Setup, deinterleave, interleave
from circlegan_jax.networks.codes import generator_of, kept_share, noised
from circlegan_jax.support.errors import UserError

Variables = dict[str, Any]  # by Flax collection. D's "method" has the values of the loss and the regularisers.
CHANGED_BY_NO_PASS = ("params", "frozen", "derived", "method")
NEVER_STORED = ("statistics", "attention", "metrics", "intermediates", "derived")


@flax.struct.dataclass
class Inputs:
    """All that one update draws. The reals are absent from a G update that has no use for them."""

    z: jax.Array
    fake_labels: jax.Array
    key: jax.Array  # for dropout, augmentation and penalties
    real: jax.Array | None = None  # float32 in [-1, 1]
    real_labels: jax.Array | None = None
    codes: jax.Array | None = None  # those that the fakes are drawn for, which an objective fills in


@flax.struct.dataclass
class Outcome:
    buffers: Variables  # the collections that the update has changed
    metrics: Terms


def separate(verdict: Verdict) -> tuple[Verdict, Verdict]:
    def part(index: int) -> Verdict:
        return jax.tree.map(lambda x: deinterleave(x)[index] if x.ndim else x, verdict)

    return part(0), part(1)


@dataclasses.dataclass(frozen=True)
class GAN:
    settings: Settings  # fitted to the data
    backend: Backend
    passes: Any = 0  # over the data so far, which the step fills in

    @property
    def setup(self) -> Setup:
        return dataclasses.replace(self.settings.setup, backend=self.backend)

    @property
    def generator(self) -> nn.Module:
        return generator_of(self.settings.generator.network, self.setup)

    def discriminator(self, **changes: Any) -> Discriminator:
        """`changes` are those of the Setup, for one pass."""
        return self.settings.discriminator_module(dataclasses.replace(self.setup, **changes))

    @property
    def generator_needs_reals(self) -> bool:
        settings = self.settings
        coupled = settings.head.couples_batch or settings.discriminator.network.couples_batch
        return coupled or settings.loss.relativistic or settings.fake_labels == "real"

    def init(self, key: jax.Array) -> tuple[Variables, Variables]:
        g_key, d_key = jax.random.split(key)
        z, labels = jnp.zeros((2, self.settings.generator.network.latent_size)), jnp.zeros(2, jnp.int32)
        kept = nn.DenyList(NEVER_STORED)
        images, g = self.generator.init_with_output(g_key, z, labels, mutable=kept)
        wanted = (2, *self.setup.image_shape)
        if images.shape != wanted:
            raise UserError(f"Given two latents, the generator must draw images of shape {wanted}, not {images.shape}.")
        d = dict(
            self.discriminator().init({"params": d_key, "dropout": d_key}, images, labels, mutable=kept, method="whole")
        )
        values = {part.name: own for part in self.settings.objectives if (own := part.initial_values())}
        return dict(g), d | ({"method": jax.tree.map(jnp.array, values)} if values else {})

    def derived(self, d: Variables) -> Variables:
        """What the observer works out from its frozen weights alone. The step holds it, and no checkpoint does."""
        images, rngs = jnp.zeros((1, *self.setup.image_shape)), {"dropout": jax.random.key(0)}
        _, written = self.discriminator().apply(d, images, rngs=rngs, mutable=["derived"], method="observe")
        return dict(written)

    def with_codes(self, g: Variables, d: Variables, inputs: Inputs) -> Inputs:
        """XLA shares this pass over the reals with D's own."""
        if not self.setup.code_size or inputs.real is None:
            return inputs
        codes, family = self._observe(d, inputs.real, inputs.key).codes, self.settings.generator.network
        if family.code_noise:
            codes = noised(g["frozen"]["prior"], family, codes, inputs.fake_labels, inputs.z, self._kept)
        return dataclasses.replace(inputs, codes=codes)

    def generate(self, g: Variables, inputs: Inputs) -> tuple[jax.Array, Variables]:
        """The fakes, and the collections that G wrote."""
        codes: dict[str, Any] = {} if inputs.codes is None else {"codes": inputs.codes}
        fake, written = self.generator.apply(g, inputs.z, inputs.fake_labels, mutable=_mutable(g), **codes)
        return fake, dict(written)

    def judge(
        self, d: Variables, inputs: Inputs, fake: jax.Array, for_g: bool = False
    ) -> tuple[Verdict | None, Verdict, Variables]:
        """D's verdicts on the reals and the fakes, from one pass, and the collections that the pass wrote."""
        apply = functools.partial(self._apply, d, held_norms=for_g and self.settings.head.holds_norms)
        if inputs.real is None or inputs.real_labels is None:
            seen = self._augmented(d, fake, inputs.key)
            return None, *apply(seen, inputs.fake_labels, inputs.key, fakes_only=for_g)
        labels = interleave(inputs.real_labels, inputs.fake_labels)
        if not self.discriminator().observer:
            seen = self._augmented(d, interleave(inputs.real, fake), inputs.key)
            verdict, written = apply(seen, labels, inputs.key, paired=True, fakes_only=for_g)
            return *separate(verdict), written
        views = [  # D is told the codes that G was given, whatever it is now shown.
            self._observe(d, self._augmented(d, images, inputs.key), inputs.key).replace(codes=inputs.codes)
            for images in (inputs.real, fake)
        ]
        seen = jax.tree.map(interleave, *views)
        verdict, written = apply(seen, labels, inputs.key, "__call__", paired=True)
        on_real, on_fake = (
            dataclasses.replace(one, view=view) for one, view in zip(separate(verdict), views, strict=True)
        )
        return on_real, on_fake, written

    def discriminator_objective(self, d: Variables, g: Variables, inputs: Inputs) -> tuple[jax.Array, Outcome]:
        """What a D update minimises: L_D, and the head's side losses."""
        d = self._partly_frozen(d)
        inputs = self.with_codes(g, d, inputs)
        fake, _ = self.generate(g, inputs)
        return self._discriminator_loss(d, inputs, fake, *self.judge(d, inputs, fake))

    def generator_objective(self, g: Variables, d: Variables, inputs: Inputs) -> tuple[jax.Array, Outcome]:
        inputs = self.with_codes(g, d, inputs)
        fake, written = self.generate(g, inputs)
        on_real, on_fake, _ = self.judge(d, inputs, fake, for_g=True)
        return self._generator_loss(g, d, inputs, fake, on_real, on_fake, written)

    def both_objectives(self, g: Variables, d: Variables, inputs: Inputs) -> tuple[tuple[jax.Array, Outcome], ...]:
        """G's and D's, from one pass."""
        d = self._partly_frozen(d)
        inputs = self.with_codes(g, d, inputs)
        fake, g_wrote = self.generate(g, inputs)
        on_real, on_fake, d_wrote = self.judge(d, inputs, fake)
        of_g = self._generator_loss(g, d, inputs, fake, on_real, on_fake, g_wrote)
        return of_g, self._discriminator_loss(d, inputs, fake, on_real, on_fake, d_wrote)

    @property
    def _kept(self) -> jax.Array:
        return kept_share(self.settings.generator.network, self.passes)

    def _partly_frozen(self, d: Variables) -> Variables:
        if not (blocks := self.settings.discriminator.frozen_blocks):
            return d
        trunk = self.settings.discriminator.network.freeze(d["params"]["trunk"], blocks, self.setup)
        return d | {"params": d["params"] | {"trunk": trunk}}

    def _discriminator_loss(
        self,
        d: Variables,
        inputs: Inputs,
        fake: jax.Array,
        on_real: Verdict | None,
        on_fake: Verdict,
        written: Variables,
    ) -> tuple[jax.Array, Outcome]:
        assert on_real is not None
        views = self._views(d, d["params"], inputs, fake, on_real, on_fake)
        terms = _joined([*(part.discriminator_terms(view) for part, view in views), on_real.penalties])
        metrics = _summed("loss_d", terms) | {f"loss_{name}": value for name, value in on_real.side_losses.items()}
        for side, verdict in (("real", on_real), ("fake", on_fake)):
            metrics |= {f"{name}_{side}": x.mean() for name, x in {"score": verdict.score, **verdict.monitors}.items()}
            metrics |= {f"{name}_{side}": x.reshape(-1, x.shape[-1]).sum(0) for name, x in verdict.histograms.items()}
        if values := {part.name: part.next_values(view) for part, view in views if view.values}:
            written["method"] = values
            metrics |= {name: x for name, x in traverse_util.flatten_dict(values, sep="_").items() if not x.ndim}
        return metrics["loss_d"] + sum(on_real.side_losses.values()), _outcome("d", written, metrics)

    def _generator_loss(
        self,
        g: Variables,
        d: Variables,
        inputs: Inputs,
        fake: jax.Array,
        on_real: Verdict | None,
        on_fake: Verdict,
        written: Variables,
    ) -> tuple[jax.Array, Outcome]:
        views = self._views(d, g["params"], inputs, fake, on_real and on_real.for_generator(), on_fake.for_generator())
        metrics = _summed("loss_g", _joined([part.generator_terms(view) for part, view in views]))
        return metrics["loss_g"], _outcome("g", dict(written), metrics)

    def _views(
        self,
        d: Variables,
        params: Variables,
        inputs: Inputs,
        fake: jax.Array,
        on_real: Verdict | None,
        on_fake: Verdict,
    ) -> list[tuple[Objective, Update]]:
        """The loss and each regulariser, with what it sees of this update."""

        def judge(images: jax.Array, labels: jax.Array, key: jax.Array) -> Verdict:
            backend = self.backend.twice_differentiable()
            return self._apply(d, self._augmented(d, images, key), labels, key, backend=backend)[0]

        view = functools.partial(Update, inputs.real, fake, on_real, on_fake, judge, params)
        return [
            (part, view(jax.random.fold_in(inputs.key, part.stream + 2), _values_of(part, d), self._kept))
            for part in self.settings.objectives
        ]

    def _augmented(self, d: Variables, images: jax.Array, key: jax.Array) -> jax.Array:
        for part in self.settings.objectives:
            images = part.augment(jax.random.fold_in(key, part.stream), images, _values_of(part, d))
        return images

    def _observe(self, d: Variables, images: jax.Array, key: jax.Array) -> Any:
        return self.discriminator().apply(d, images, rngs={"dropout": jax.random.fold_in(key, 1)}, method="observe")

    def _apply(
        self, d: Variables, seen: Any, labels: jax.Array, key: jax.Array, method: str = "whole", **changes: Any
    ) -> tuple[Verdict, Variables]:
        module, rngs = self.discriminator(**changes), {"dropout": jax.random.fold_in(key, 1)}
        verdict, written = module.apply(d, seen, labels, rngs=rngs, mutable=_mutable(d), method=method)
        return verdict, dict(written)


def _mutable(variables: Variables) -> list[str]:
    return ["metrics", *(name for name in variables if name not in CHANGED_BY_NO_PASS)]


def _values_of(part: Objective, d: Variables) -> Variables:
    return d.get("method", {}).get(part.name, {})


def _outcome(network: str, written: Variables, metrics: Terms) -> Outcome:
    """What a layer has sown is logged as NAME_NETWORK_LAYER."""
    sown = traverse_util.flatten_dict(written.pop("metrics", {}))
    named = {"_".join([name, network, *layers[-1:]]): jnp.mean(values[-1]) for (*layers, name), values in sown.items()}
    return Outcome(written, metrics | named)


def _joined(parts: list[Terms]) -> Terms:
    """Terms of one name add up."""
    return {name: sum(part[name] for part in parts if name in part) for part in parts for name in part}  # type: ignore[misc]


def _summed(name: str, terms: Terms) -> Terms:
    return {name: jnp.asarray(sum(terms.values()))} | {f"{name}_{term}": value for term, value in terms.items()}
