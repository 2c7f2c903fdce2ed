"""AC-GAN's loss (Odena et al., 2017): the non-saturating logistic loss, and a classifier that learns from fakes too."""

import dataclasses

import flax.linen as nn

from circlegan_jax.methods.base import Loss, Terms, Verdict


@dataclasses.dataclass(frozen=True)
class ACGAN(Loss, name="acgan"):
    """AC-GAN's loss. It has no fields."""

    def discriminator(self, real: Verdict, fake: Verdict) -> Terms:
        source = nn.softplus(-real.score).mean() + nn.softplus(fake.score).mean()
        return {"adversarial": source, "class": real.class_loss() + fake.class_loss()}

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        return {"adversarial": nn.softplus(-fake.score).mean(), "class": fake.class_loss()}
