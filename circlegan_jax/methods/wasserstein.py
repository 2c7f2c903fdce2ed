"""The loss of WGAN-GP and AC+WGAN-GP (Gulrajani et al., 2017). The gradient penalty is in penalties.py."""

import dataclasses

from circlegan_jax.methods.base import Loss, Terms, Verdict
from circlegan_jax.support.schema import NonNegative


@dataclasses.dataclass(frozen=True)
class Wasserstein(Loss, name="wasserstein"):
    """The gap between the mean scores, and a classifier's term that G's loss weighs by its field."""

    generator_class_weight: NonNegative = 0.1

    def discriminator(self, real: Verdict, fake: Verdict) -> Terms:
        return {"adversarial": fake.score.mean() - real.score.mean(), "class": real.class_loss()}

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        return {"adversarial": -fake.score.mean(), "class": self.generator_class_weight * fake.class_loss()}
