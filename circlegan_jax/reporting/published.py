"""The scores that the papers print for the shipped configs, and when ours may stand beside them."""

from typing import Any

from circlegan_jax.config import load_settings
from circlegan_jax.evaluation.classifier import PUBLISHED as PUBLISHED_RECIPE
from circlegan_jax.runs.resuming import changed_fields

# IS, FID, GAN-train, GAN-test
SCORES = {
    "cifar10": (9.08, 5.72, 87.0, 96.1),
    "cifar10_unconditional": (8.54, 12.2),
    "stl10": (9.18, 27.0),
    "cifar100": (11.8, 7.43, 54.7, 93.9),
    "tiny_imagenet": (21.6, 15.5, 30.4, 94.6),
    "imagenet128": (156.57, 22.34),
    "sagan_imagenet128": (52.52, 18.65),
    "biggan_imagenet128": (99.31, 8.51),
    "sngan_cifar10": (8.22, 21.7),
    "projection_sngan_cifar10": (8.47, 10.4, 82.2, 87.3),
    "wgan_gp_cifar10": (7.76, 22.2),
    "ac_wgan_gp_cifar10": (8.27, 13.7, 79.5, 85.0),
    "amgan_cifar10": (8.79, 7.62, 81.0, 94.5),
    "spheregan_cifar10": (8.39, 17.1),
}


def published_scores(config: dict[str, Any], data: dict[str, Any], protocol: dict[str, Any]) -> dict[str, float]:
    """Empty unless the run is a paper's whole experiment on that paper's data, scored under its protocol."""
    if protocol.get("reference_digest", data["digest"]) != data["digest"] or config.get("origin", {}).get("code"):
        return {}
    for name, figures in SCORES.items():
        paper = load_settings(name)
        theirs = (paper.data.source.removesuffix(".zip"), paper.data.split, paper.data.image_size, paper.steps)
        ours = (data["origin"].removesuffix(".zip"), data["split"], data["detail"], config["steps"])
        if ours != theirs or set(changed_fields(paper.fitted(paper.data.num_classes).to_dict(), config)) - {"seed"}:
            continue
        sampling = protocol["images"], protocol["weights"], protocol["truncation"]
        if protocol.get("class_shares", "equal") != "equal" or protocol.keys() & {"keep", "statistics"}:
            return {}
        if protocol.get("reference_images", data["size"]) != data["size"]:
            return {}
        if sampling != (50_000, paper.evaluation.weights, None):
            return {}
        full_schedule = protocol.get("classifier_recipe") == vars(PUBLISHED_RECIPE) and paper.data.image_size == 32
        comparable = ("is", "fid", "gan_train", "gan_test") if full_schedule else ("is", "fid")
        return dict(zip(comparable, figures, strict=False))
    return {}
