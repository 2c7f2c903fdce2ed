"""AM-GAN's loss (Zhou et al., 2018): one softmax over the K classes and a class for fakes.

The classifier gives the K logits. The fake logit is minus the head's score, which keeps high scores for reals.
"""

import dataclasses

import jax
import jax.numpy as jnp

from circlegan_jax.methods.base import Loss, Terms, Verdict

FAKE = -1


def surprise(verdict: Verdict, target: jax.Array | int | None) -> jax.Array:
    """The mean of -log p(target) over the K + 1 classes. If D scores patches, the image's score is their mean."""
    assert verdict.logits is not None and target is not None
    score = verdict.score.reshape(len(verdict.logits), -1).mean(1)
    log_p = jax.nn.log_softmax(jnp.column_stack([verdict.logits, -score]))
    targets = jnp.broadcast_to(target, score.shape)
    return -jnp.take_along_axis(log_p, targets[:, None], axis=1).mean()


@dataclasses.dataclass(frozen=True)
class AMGAN(Loss, name="amgan"):
    """AM-GAN's loss. It needs labelled data and D's classifier."""

    dynamic_labels: bool = False  # G aims each fake at the class that it is nearest to, rather than at its label
    needs_classifier = True

    @property
    def labels_fakes(self) -> bool:
        return not self.dynamic_labels

    def discriminator(self, real: Verdict, fake: Verdict) -> Terms:
        return {"adversarial": surprise(real, real.labels) + surprise(fake, FAKE)}

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        assert fake.logits is not None
        return {"adversarial": surprise(fake, fake.logits.argmax(-1) if self.dynamic_labels else fake.labels)}
