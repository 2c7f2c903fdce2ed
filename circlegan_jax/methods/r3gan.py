"""R3GAN's head and loss (Huang et al., 2024): each real against its own fake, with a gradient penalty on both."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.convolutions import matmul
from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.methods.base import Head, Loss, Terms, Update, Verdict
from circlegan_jax.networks.base import deinterleave, interleave
from circlegan_jax.networks.r3gan import scaled_normal
from circlegan_jax.support.schema import NonNegative


class ClassDirections(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, embeddings: jax.Array, labels: jax.Array) -> Verdict:
        width, classes = embeddings.shape[-1], self.num_classes
        outputs = matmul(embeddings, self.param("dense", scaled_normal(), (width, width if classes else 1)))
        if classes:
            outputs *= self.param("embedding", nn.initializers.normal((classes * width) ** -0.5), (classes, width))[
                labels
            ]
        return Verdict(outputs.sum(1))


@dataclasses.dataclass(frozen=True)
class R3GANHead(Head, name="r3gan"):
    """A linear score with no bias. With classes, each has its own direction, and they share none."""

    def module(self, num_classes: int, style: LayerStyle) -> nn.Module:
        return ClassDirections(num_classes)


@dataclasses.dataclass(frozen=True)
class R3GANLoss(Loss, name="r3gan"):
    """The relativistic pairing loss, with the R1 and R2 penalties at weight `gamma`."""

    gamma: NonNegative = 1.0
    relativistic = fakes_take_real_labels = per_image = True

    def discriminator_terms(self, update: Update) -> Terms:
        assert update.real is not None and update.on_real and update.on_real.labels is not None
        labels = update.on_real.labels.repeat(2)

        def total(images: jax.Array) -> tuple[jax.Array, jax.Array]:
            scores = update.judge(images, labels, update.key).score
            return scores.sum(), scores

        # The loss takes its scores from the penalty's own pass, so the other pass needs no gradient.
        slopes, scores = jax.grad(total, has_aux=True)(interleave(update.real, update.fake))
        r1, r2 = self.gamma / 2 * jnp.square(slopes).sum((1, 2, 3)).reshape(-1, 2).mean(0)
        of_reals, of_fakes = deinterleave(scores)
        return {"adversarial": nn.softplus(of_fakes - of_reals).mean(), "r1": r1, "r2": r2}

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        assert real is not None
        return {"adversarial": nn.softplus(real.score - fake.score).mean()}
