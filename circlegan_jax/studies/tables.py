"""The papers' tables: each row's config and published scores, and how a run of ours differs from a row."""

import dataclasses
from typing import Any

from circlegan_jax.config import load_config
from circlegan_jax.config.settings import Settings
from circlegan_jax.evaluation.classifier import PUBLISHED as PUBLISHED_RECIPE
from circlegan_jax.runs.resuming import changed_fields
from circlegan_jax.support.errors import listing

METRICS = ("is", "fid", "gan_train", "gan_test")
SAMPLES = 50_000


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    config: str
    figures: tuple[float | None, ...]  # in the order of METRICS
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def published(self) -> dict[str, float]:
        return {name: value for name, value in zip(METRICS, self.figures, strict=False) if value is not None}

    def differences(self, config: dict[str, Any], data: dict[str, Any], protocol: dict[str, Any]) -> list[str]:
        """In words, all that keeps a run, its data and its scoring from being this row's experiment."""
        paper = Settings.from_dict(load_config(self.config, self.fields).to_dict())
        fields = changed_fields(paper.fitted(paper.data.num_classes).to_dict(), config).keys() - {"seed"}
        recipe = protocol.get("classifier_recipe", vars(PUBLISHED_RECIPE))
        source, samples = paper.data.source.removesuffix(".zip"), protocol["images"]
        is_theirs = (data["origin"].removesuffix(".zip"), data["split"]) == (source, paper.data.split)
        reals = protocol.get("reference_digest", data["digest"]), protocol.get("reference_images", data["size"])
        differs = {
            f"{config['steps']:,} steps, not {paper.steps:,}": config["steps"] != paper.steps,
            f"other values of {listing(sorted(fields), 6)}": fields,
            "classes from outside the package": config.get("origin", {}).get("code"),
            f"other data than {source} at {paper.data.image_size} px": not is_theirs
            or data["detail"] != paper.data.image_size,
            f"{samples:,} samples, not {SAMPLES:,}": samples != SAMPLES,
            f"the {protocol['weights']} weights": protocol["weights"] != paper.evaluation.weights,
            "samples that are truncated or selected": protocol["truncation"] or "keep" in protocol,
            "classes in the data's shares": protocol.get("class_shares", "equal") != "equal",
            "a reference that is not all of the training data": reals != (data["digest"], data["size"])
            or "statistics" in protocol,
            f"the {protocol.get('extractor')} extractor": protocol.get("extractor", "inception") != "inception",
            "classifiers other than the published ones": recipe != vars(PUBLISHED_RECIPE)
            or ("classifier_recipe" in protocol and paper.data.image_size != 32),
        }
        return [wording for wording, holds in differs.items() if holds]


def _by_score(config: str, *figures: tuple[float, ...]) -> list[Row]:
    """CircleGAN's three rows."""
    return [
        Row(f"CircleGAN {score}", config, own, {} if score == "real" else {"head.score": score})
        for score, own in zip(("real", "add", "mult"), figures, strict=True)
    ]


def _in_both(**fields: Any) -> dict[str, Any]:
    return {f"{network}.{name}": value for name, value in fields.items() for network in ("generator", "discriminator")}


_ABLATION = {"radius_loss": 14.6, "center_loss": 15.2, "circles": 15.8, "score_norm": 16.8, "l2_projection": 20.4}
_ATTENTION = {8: (43.15, 22.98), 16: (45.94, 22.14), 32: (51.43, 18.28), 64: (52.52, 18.65)}
_RESIDUAL = {8: (23.17, 42.13), 16: (44.49, 22.40), 32: (38.50, 27.33), 64: (38.96, 28.82)}
_BATCHES = {512: (58.77, 15.30), 1024: (63.03, 14.88), 2048: (76.85, 12.39)}
_NO_PENALTY = {"generator.orthogonal_penalty": 0.0}
_WHOLE_Z = _NO_PENALTY | {"generator.hierarchical": False, "generator.latent_size": 128}

TABLES = {
    "cifar10": [
        Row("AC+WGAN-GP", "ac_wgan_gp_cifar10", (8.27, 13.7, 79.5, 85.0)),
        Row("projection SNGAN", "projection_sngan_cifar10", (8.47, 10.4, 82.2, 87.3)),
        Row("AM-GAN", "amgan_cifar10", (8.79, 7.62, 81.0, 94.5)),
        *_by_score("cifar10", (9.08, 5.72, 87.0, 96.1), (9.01, 5.90, 86.8, 96.6), (9.22, 5.83, 86.3, 96.8)),
    ],
    "cifar100": [
        Row("AC+WGAN-GP", "ac_wgan_gp_cifar10:cifar100", (9.10, 15.6, 26.7, 40.4)),
        Row("projection SNGAN", "projection_sngan_cifar10:cifar100", (9.30, 15.6, 45.0, 59.4)),
        Row("AM-GAN", "amgan_cifar10:cifar100", (10.2, 16.5, 23.2, 70.8)),
        *_by_score("cifar100", (11.8, 7.43, 54.7, 93.9), (11.9, 7.35, 55.6, 92.5), (11.9, 8.62, 54.0, 91.0)),
    ],
    "tiny_imagenet": [
        Row("AC+WGAN-GP", "ac_wgan_gp_cifar10:tiny_imagenet", (10.3, 32.5, 0.4, 0.7)),
        Row("projection SNGAN", "projection_sngan_cifar10:tiny_imagenet", (9.38, 42.0, 22.6, 19.3)),
        *_by_score("tiny_imagenet", (21.6, 15.5, 30.4, 94.6), (20.8, 15.6, 28.8, 94.9), (20.8, 17.5, 30.4, 93.4)),
    ],
    "cifar10_unconditional": [
        Row("WGAN-GP", "wgan_gp_cifar10", (7.76, 22.2)),
        Row("SNGAN", "sngan_cifar10", (8.22, 21.7)),
        Row("SphereGAN", "spheregan_cifar10", (8.39, 17.1)),
        *_by_score("cifar10_unconditional", (8.54, 12.2), (8.55, 12.3), (8.47, 12.9)),
    ],
    "stl10": [
        Row("WGAN-GP", "wgan_gp_cifar10:stl10", (9.06, 42.6)),
        Row("SNGAN", "sngan_cifar10:stl10", (9.10, 40.1)),
        Row("SphereGAN", "spheregan_cifar10:stl10", (9.55, 31.4)),
        *_by_score("stl10", (9.18, 27.0), (9.24, 27.5), (8.82, 30.1)),
    ],
    "ablation": [
        Row("CircleGAN mult", "cifar10_unconditional", (None, 12.9), {"head.score": "mult"}),
        *(
            Row(f"no {part}", "cifar10_unconditional", (None, fid), {"head.name": "ablation", "head.without": part})
            for part, fid in _ABLATION.items()
        ),
    ],
    "imagenet128": [
        Row("AC-GAN", "acgan_imagenet128", (28.5,)),
        Row("projection SNGAN", "projection_sngan_cifar10:imagenet128", (36.80, 27.62)),
        Row("SAGAN", "sagan_imagenet128", _ATTENTION[64]),
        Row("BigGAN", "biggan_imagenet128", (98.76, 8.73), _NO_PENALTY),
        Row("CircleGAN mult", "imagenet128", (156.57, 22.34)),
    ],
    "sagan": [
        Row("no attention", "sagan_imagenet128", (42.87, 22.96), _in_both(attention=())),
        *(
            Row(f"{title} at {size}", "sagan_imagenet128", own, _in_both(attention=(size,), attention_kind=kind))
            for title, kind, figures in (("attention", "pooled", _ATTENTION), ("residual", "residual", _RESIDUAL))
            for size, own in figures.items()
        ),
    ],
    "biggan": [
        *(
            Row(f"SAGAN, batch {size}", "sagan_imagenet128", own, {"batch_size": size})
            for size, own in _BATCHES.items()
        ),
        Row("ch 96", "biggan_imagenet128", (92.98, 9.54), _WHOLE_Z | {"generator.conditioning": "table"}),
        Row("and a shared embedding", "biggan_imagenet128", (94.94, 9.18), _WHOLE_Z),
        Row("and hierarchical z", "biggan_imagenet128", (98.76, 8.73), _NO_PENALTY),
        Row("and the orthogonal penalty", "biggan_imagenet128", (99.31, 8.51)),
        Row("all of these at ch 64", "biggan_imagenet128:ch64", (86.90, 10.48)),
    ],
}


def published_scores(config: dict[str, Any], data: dict[str, Any], protocol: dict[str, Any]) -> dict[str, float]:
    """Empty unless the run is a paper's whole experiment on that paper's data, scored under its protocol."""
    # Other classifiers spoil only the accuracies, so the rest is matched without them.
    by_features = {name: value for name, value in protocol.items() if name != "classifier_recipe"}
    for row in (row for rows in TABLES.values() for row in rows):
        if not row.differences(config, data, by_features):
            whole = "classifier_recipe" in protocol and not row.differences(config, data, protocol)
            return {name: value for name, value in row.published.items() if whole or name in METRICS[:2]}
    return {}
