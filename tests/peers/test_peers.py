"""Our extractors and metrics beside PyTorch libraries. `make test-peers` prints the agreement."""

import json

import numpy as np
import pytest
from helpers import circlegan, relative_error

from circlegan_jax import open_dataset
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.evaluation import dinov2, extractors, features, neighbours

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")


def pictures(first, count, size=None):
    """Three garments as the three channels."""
    grey = open_dataset("builtin:fashion_mnist", size).read(np.arange(3 * first, 3 * (first + count)))[0]
    return np.ascontiguousarray(grey.reshape(count, 3, *grey.shape[1:3]).transpose(0, 2, 3, 1))


def ours(extractor, images):
    return features.extract(
        extractor, Dataset.of_arrays(images, np.zeros(len(images)), [], ""), "", True, min(len(images), 32)
    )


def channels_first(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()


def agree(name, found, expected):
    error = relative_error(found, np.asarray(expected))
    print(f"\n{name}: relative error {error:.1e}")
    assert error < 1e-4


@pytest.fixture(scope="module")
def weight_files(tmp_path_factory):
    """Trained weights in the 2015 network's shapes: torchvision's, with 8 more logits."""
    import timm

    state, folder = (
        timm.create_model("inception_v3.tv_in1k", pretrained=True).state_dict(),
        tmp_path_factory.mktemp("w"),
    )
    for name in ("fc.weight", "fc.bias"):
        state[name] = torch.cat([state[name], state[name][:8] / 2])
    for kind in ("legacy", "zip"):
        torch.save(state, folder / f"{kind}.pth", _use_new_zipfile_serialization=kind == "zip")
    return folder


@pytest.mark.parametrize(("kind", "size"), [("legacy", 32), ("zip", 128), ("zip", 400)])
def test_inception_against_torch_fidelity(weight_files, kind, size):
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    path, images = str(weight_files / f"{kind}.pth"), pictures(0, 4, size)
    peer = FeatureExtractorInceptionV3("peer", ["2048", "logits_unbiased"], path).eval()
    with torch.no_grad():
        expected = peer(channels_first(images))
    found = ours(extractors.pretrained_extractor("inception", path), images)
    agree(f"inception features, {size} px", found.values, expected[0])
    agree(f"inception logits, {size} px", found.logits, expected[1])


def test_scores_against_torch_fidelity(weight_files, tmp_path):
    import torch_fidelity

    class Images(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index]

    fake, real, path = pictures(0, 100) // 2, pictures(100, 130), str(weight_files / "legacy.pth")
    np.savez(tmp_path / "fake.npz", images=fake)
    np.savez(tmp_path / "real.npz", images=real)
    sources = f"--images={tmp_path / 'fake.npz'}", f"--reference={tmp_path / 'real.npz'}"
    circlegan(
        "evaluate", *sources, "--metrics=fid,is,kid", f"--extractor_weights={path}", f"--out={tmp_path / 's.json'}"
    )
    found = json.loads((tmp_path / "s.json").read_text())
    inputs = {"input1": Images(channels_first(fake)), "input2": Images(channels_first(real))}
    options = {
        "kid_subset_size": 100,
        "feature_extractor_weights_path": path,
        "cuda": False,
        "verbose": False,
        "cache": False,
    }
    expected = torch_fidelity.calculate_metrics(**inputs, isc=True, fid=True, kid=True, **options)
    print(f"\ntorch-fidelity: {expected}\nours: { ({name: x for name, x in found.items() if name != 'protocol'}) }")
    assert found["fid_custom"] == pytest.approx(expected["frechet_inception_distance"], abs=0.01)
    assert found["is_custom"] == pytest.approx(expected["inception_score_mean"], rel=1e-4)
    assert found["kid_custom"] == pytest.approx(expected["kernel_inception_distance_mean"], rel=1e-4)


def test_inception_torchvision_against_timm():
    import timm

    images, peer = pictures(0, 4, 299), timm.create_model("inception_v3.tv_in1k", pretrained=True).eval()
    mean, deviation = (torch.tensor(peer.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    with torch.no_grad():
        expected = peer((channels_first(images) / 255 - mean) / deviation)
    agree(
        "inception_torchvision logits",
        ours(extractors.pretrained_extractor("inception_torchvision"), images).logits,
        expected,
    )


def test_dinov2_against_transformers():
    import transformers

    images, name = pictures(0, 4, 64), "facebook/dinov2-small"
    processor = transformers.BitImageProcessorPil.from_pretrained(
        name, size={"height": 224, "width": 224}, do_center_crop=False
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(
            **processor(list(images), return_tensors="pt")
        ).pooler_output
    agree("dinov2_small features", ours(extractors.pretrained_extractor("dinov2_small"), images).values, expected)


def test_the_giant_dinov2s_layers_against_transformers(tmp_path):
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=1536,
        num_hidden_layers=1,
        num_attention_heads=24,
        use_swiglu_ffn=True,
        image_size=518,
        patch_size=14,
    )
    peer, images = transformers.Dinov2Model(config).eval(), pictures(0, 4, 224)
    peer.save_pretrained(tmp_path)
    with torch.no_grad():
        expected = peer(channels_first(np.float32((images / 255 - dinov2.MEAN) / dinov2.DEVIATION))).pooler_output
    agree(
        "one random layer of dinov2_giant",
        ours(extractors.pretrained_extractor("dinov2_giant", str(tmp_path)), images).values,
        expected,
    )


def test_neighbour_metrics_against_prdc():
    import prdc

    real, fake = (np.float32(pictures(first, 900).reshape(900, -1) / 255) for first in (0, 900))
    found, expected = (
        neighbours.neighbour_metrics(real, 0.9 * fake),
        prdc.compute_prdc(real, 0.9 * fake, 5),
    )
    print(f"\nprdc: {expected}\nours: {found}")
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("precision", "limit"), [("float32", 1e-4), ("auto", 0.04)])
def test_the_frozen_resnet_against_timm(precision, limit):
    import timm

    from circlegan_jax.layers import Backend
    from circlegan_jax.networks import frozen_resnet

    images, name = pictures(0, 4, 96), frozen_resnet.REPOSITORY
    peer = timm.create_model(name.removeprefix("timm/"), pretrained=True, features_only=True).eval()
    with torch.no_grad():
        expected = peer(channels_first(np.float32((images / 255 - frozen_resnet.MEAN) / frozen_resnet.DEVIATION)))[1:]
    forms = frozen_resnet.laid_out(frozen_resnet.read_weights(name, 4), Backend.detect(precision))
    found = frozen_resnet.feature_maps(forms, np.float32(images / 127.5 - 1), 4)
    errors = [
        relative_error(ours, theirs.permute(0, 2, 3, 1).numpy()) for ours, theirs in zip(found, expected, strict=True)
    ]
    print(f"\nResNet-18 in {precision}: relative error {max(errors):.1e} at worst")
    assert max(errors) < limit
