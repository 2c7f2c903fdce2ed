"""One iteration, written on the global batch: D's updates, then G's. Drawing is kept apart from updating."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax

from circlegan_jax.config.sections import PlayerSettings
from circlegan_jax.config.settings import Settings
from circlegan_jax.methods import Terms
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.gan import GAN, Inputs, Outcome, Variables
from circlegan_jax.training.packing import packed_like, unpacked
from circlegan_jax.training.state import Player, State, abstract_state, laid_out, shardings_of
from circlegan_jax.training.tally import Tally

Batches = tuple[jax.Array, jax.Array]  # uint8 images (batches, batch_size, h, w, c), and their labels
LossFunction = Callable[[Variables, Variables, Inputs], tuple[jax.Array, Outcome]]


@flax.struct.dataclass
class Controls:
    """The settings that reach the step as arguments, so that a sweep over them compiles once."""

    seed: Any
    steps: Any
    rate_g: Any
    rate_d: Any
    images: Any  # in the data

    @classmethod
    def of(cls, settings: Settings, images: float = math.inf) -> "Controls":
        rates = np.float32(settings.generator.learning_rate), np.float32(settings.discriminator.learning_rate)
        return cls(np.uint32(settings.seed), np.int32(settings.steps), *rates, np.float32(images))

    def settings_at(self, settings: Settings, step: jax.Array) -> Settings:
        """With these rates, and with every scheduled number as it is at that step."""
        settings = settings.with_number("generator.learning_rate", self.rate_g)
        return settings.with_number("discriminator.learning_rate", self.rate_d).at(step / self.steps)


def decayed(rate: Any, decay_share: float, step: Any, steps: Any) -> Any:
    """Constant, then falling linearly to 0 over the last `decay_share` of the run."""
    return rate * jnp.clip((steps - step) / (decay_share * steps), 0, 1) if decay_share else rate


def batches_per_step(gan: GAN) -> int:
    if gan.settings.simultaneous:
        return 1
    return gan.settings.discriminator.updates + gan.generator_needs_reals * gan.settings.generator.batch_multiple


def draw(gan: GAN, mesh: meshes.AnyMesh, key: jax.Array, batches: Batches) -> tuple[Inputs, Inputs]:
    """The inputs of the D updates, stacked, and those of the G update."""
    settings, updates = gan.settings, gan.settings.discriminator.updates
    flip_key, d_key, g_key = jax.random.split(key, 3)
    images, labels = batches
    real = images.astype(jnp.float32) / 127.5 - 1
    if settings.data.flip:
        real = jnp.where(jax.random.bernoulli(flip_key, shape=(*labels.shape, 1, 1, 1)), real[:, :, :, ::-1], real)

    def noise(key: jax.Array, count: int) -> Inputs:
        z_key, label_key, rest = jax.random.split(key, 3)
        z = jax.random.normal(z_key, (count, settings.generator.network.latent_size))
        fake_labels = jax.random.randint(label_key, (count,), 0, max(settings.data.num_classes, 1))
        z, fake_labels = jax.lax.with_sharding_constraint((z, fake_labels), meshes.split(mesh))
        return Inputs(z, fake_labels, rest)

    for_d = jax.vmap(lambda key: noise(key, settings.batch_size))(jax.random.split(d_key, updates))
    for_d = dataclasses.replace(for_d, real=real[:updates], real_labels=labels[:updates])
    if settings.fake_labels == "real" or any(part.fakes_take_real_labels for part in settings.objectives):
        for_d = dataclasses.replace(for_d, fake_labels=labels[:updates])
    if settings.simultaneous:
        return for_d, jax.tree.map(lambda x: x[0], for_d)
    for_g = noise(g_key, settings.batch_size * settings.generator.batch_multiple)
    if gan.generator_needs_reals:
        real, labels = (jax.lax.collapse(x[updates:].swapaxes(0, 1), 0, 2) for x in (real, labels))
        for_g = dataclasses.replace(for_g, real=real, real_labels=labels)
    if settings.fake_labels == "real":
        for_g = dataclasses.replace(for_g, fake_labels=labels)
    return for_d, for_g


def gradients(objective: LossFunction, player: Player, rival: Player, inputs: Inputs) -> tuple[Variables, Outcome]:
    def of_params(params: Variables) -> tuple[jax.Array, Outcome]:
        return objective(player.variables | {"params": params}, rival.variables, inputs)

    return jax.grad(of_params, has_aux=True)(player.variables["params"])


def both_gradients(gan: GAN, g: Player, d: Player, inputs: Inputs) -> list[tuple[Variables, Outcome]]:
    """G's and D's, each of its own objective, from one forward pass."""

    def losses(g_params: Variables, d_params: Variables) -> tuple[jax.Array, tuple[Outcome, ...]]:
        both = gan.both_objectives(g.variables | {"params": g_params}, d.variables | {"params": d_params}, inputs)
        values, outcomes = zip(*both, strict=True)
        return jnp.stack(values), outcomes

    _, backward, outcomes = jax.vjp(losses, g.variables["params"], d.variables["params"], has_aux=True)
    return [(backward(jnp.eye(2)[index])[index], outcome) for index, outcome in enumerate(outcomes)]


def _scan(function: Callable[[Any, Any], tuple[Any, Any]], carried: Any, rows: Any, unroll: bool = False) -> Any:
    """`jax.lax.scan`, with no loop for a single row, since XLA optimises less inside one."""
    if len(jax.tree.leaves(rows)[0]) > 1:
        return jax.lax.scan(function, carried, rows, unroll=unroll)
    carried, outputs = function(carried, jax.tree.map(lambda x: x[0], rows))
    return carried, jax.tree.map(lambda x: x[None], outputs)


def _descend(
    player: Player,
    found: tuple[Variables, Outcome],
    adam: PlayerSettings,
    rate: jax.Array,
    mesh: meshes.AnyMesh | None,
) -> tuple[Player, Terms]:
    def whole(tree: Variables) -> Variables:
        """Keeps the layout of sharded moments from spreading into the networks, where it would move feature maps."""
        return tree if mesh is None else jax.lax.with_sharding_constraint(tree, meshes.replicated(mesh))

    grads, outcome = found
    grads = whole(packed_like(player.params, whole(grads)))
    directions, moments = optax.scale_by_adam(adam.beta1, adam.beta2, adam.epsilon).update(grads, player.adam)
    params = optax.apply_updates(player.params, optax.tree.scale(-rate, whole(directions)))
    buffers = packed_like(player.buffers, unpacked(player.buffers) | outcome.buffers)
    return Player(params, buffers, moments), outcome.metrics


def update(
    gan: GAN,
    state: State,
    for_d: Inputs,
    for_g: Inputs,
    controls: Controls,
    mesh: meshes.AnyMesh | None = None,
    unroll: bool = False,
) -> tuple[State, Terms]:
    """Algorithm 1. Adam works element by element, so D's optimiser is also that of the head's own variables."""
    passes = state.step / controls.images * gan.settings.batch_size * batches_per_step(gan)
    gan = dataclasses.replace(gan, settings=controls.settings_at(gan.settings, state.step), passes=passes)
    g, d = gan.settings.generator, gan.settings.discriminator
    rate_g, rate_d = (decayed(one.learning_rate, one.decay_share, state.step, controls.steps) for one in (g, d))

    def update_d(player: Player, inputs: Inputs) -> tuple[Player, Terms]:
        return _descend(
            player, gradients(gan.discriminator_objective, player, state.generator, inputs), d, rate_d, mesh
        )

    if gan.settings.simultaneous:
        of_g, of_d = both_gradients(gan, state.generator, state.discriminator, for_g)
        discriminator, d_metrics = _descend(state.discriminator, of_d, d, rate_d, mesh)
    else:
        discriminator, d_metrics = _scan(update_d, state.discriminator, for_d, unroll)
        d_metrics = jax.tree.map(lambda values: values.mean(0), d_metrics)
        of_g = gradients(gan.generator_objective, state.generator, discriminator, for_g)
    generator, g_metrics = _descend(state.generator, of_g, g, rate_g, mesh)

    # Until the decay reaches its ceiling, the average spans about the last tenth of the run.
    # optax.incremental_update rounds the decay itself, which near 1 would scale the weights by up to 3 parts in 10,000.
    decay = jnp.minimum(g.average_decay, (state.step + 1) / (state.step + 10))
    average = jax.tree.map(lambda old, new: old + (1 - decay) * (new - old), state.average, generator.params)

    metrics = d_metrics | g_metrics | {"rate_g": rate_g, "rate_d": rate_d}
    return State(state.step + 1, generator, discriminator, average), metrics


class TrainStep:
    """The one jitted, donating function that trains: `(state, tally, batches, controls) -> (state, tally)`.

    A call runs an iteration for each row of the batches' first axis. It takes the state as `pack` gives it.
    """

    def __init__(self, gan: GAN, mesh: meshes.AnyMesh, unroll: bool = False) -> None:
        # An inner jit lets the shape inference below and the real call share one trace.
        @functools.partial(jax.jit, inline=True)
        def iterate(state: State, batches: Batches, controls: Controls) -> tuple[State, Terms]:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(controls.seed), 1 << 31), state.step)
            return update(gan, state, *draw(gan, mesh, key, batches), controls, mesh, unroll)

        def train_step(state: State, tally: Tally, batches: Batches, controls: Controls) -> tuple[State, Tally]:
            def one(carried: tuple[State, Tally], batches: Batches) -> tuple[tuple[State, Tally], None]:
                state, metrics = iterate(carried[0], batches, controls)
                return (state, carried[1].add(metrics, state.step)), None

            return _scan(one, (state, tally), batches)[0]

        def abstract(tree: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=meshes.replicated(mesh)), tree
            )

        def abstract_batches(*leading: int) -> Any:
            rows = (*leading, batches_per_step(gan), gan.settings.batch_size)
            image, sharding = gan.setup.image_shape, meshes.split(mesh, len(rows) - 1)
            shapes = ((*rows, *image), jnp.uint8), (rows, jnp.int32)
            return tuple(jax.ShapeDtypeStruct(*shape, sharding=sharding) for shape in shapes)

        def packed(state: State) -> State:
            return state.with_derived(gan.derived(state.discriminator.variables)).packed(in_rows=gan.backend.cudnn)

        plain, controls = abstract_state(gan, mesh), abstract(Controls.of(gan.settings))
        state = laid_out(jax.eval_shape(packed, plain), gan, mesh)
        metrics = iterate.eval_shape(state, abstract_batches(), controls)[1]
        self.metric_shapes = {name: x.shape for name, x in metrics.items()}
        self.arguments = (state, abstract(Tally.empty(self.metric_shapes)), abstract_batches(1), controls)
        self.jitted = jax.jit(train_step, out_shardings=shardings_of(self.arguments[:2]), donate_argnums=0)
        self.options, once = gan.backend.step_options, gan.backend.run_once_options
        self.pack = jax.jit(packed, out_shardings=shardings_of(state), compiler_options=once)
        self.unpack = jax.jit(
            lambda state: unpacked(state).with_derived({}), out_shardings=shardings_of(plain), compiler_options=once
        )

    def lower(self, iterations: int = 1) -> jax.stages.Lowered:
        state, tally, batches, controls = self.arguments
        batches = tuple(x.update(shape=(iterations, *x.shape[1:])) for x in batches)
        return self.jitted.lower(state, tally, batches, controls)

    def compile(self, iterations: int = 1) -> jax.stages.Compiled:
        return self.lower(iterations).compile(self.options)
