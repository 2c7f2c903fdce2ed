"""The projection head (Miyato and Koyama, 2018) and the hinge loss, as in SNGAN, SAGAN and BigGAN."""

import dataclasses

import flax.linen as nn
import jax

from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Dense, Embedding
from circlegan_jax.methods.base import Head, Loss, Terms, Verdict


class LinearHead(nn.Module):
    """w.h + b, plus E[y].h when there are classes."""

    num_classes: int
    style: LayerStyle
    use_bias: bool

    @nn.compact
    def __call__(self, embeddings: jax.Array, labels: jax.Array) -> Verdict:
        score = Dense(1, self.style, self.use_bias, name="dense")(embeddings)[:, 0]
        if self.num_classes:
            directions = Embedding(self.num_classes, embeddings.shape[-1], self.style, name="embedding")(labels)
            score += (directions * embeddings).sum(-1)
        return Verdict(score)


@dataclasses.dataclass(frozen=True)
class Projection(Head, name="linear"):
    """A linear score. With `projection`, and classes, it adds a learnt direction for each class."""

    projection: bool = True
    bias: bool = True

    @property
    def sees_labels(self) -> bool:
        return self.projection

    def module(self, num_classes: int, style: LayerStyle) -> nn.Module:
        return LinearHead(num_classes if self.projection else 0, style, self.bias)


@dataclasses.dataclass(frozen=True)
class Hinge(Loss, name="hinge"):
    """D keeps reals above 1 and fakes below -1, and G raises its fakes' scores."""

    def discriminator(self, real: Verdict, fake: Verdict) -> Terms:
        margin = nn.relu(1 - real.score).mean() + nn.relu(1 + fake.score).mean()
        return {"adversarial": margin, "class": real.class_loss()}

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        return {"adversarial": -fake.score.mean(), "class": fake.class_loss()}
