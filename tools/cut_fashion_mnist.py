"""Cuts the quickstart's images from the full Fashion-MNIST.

    python tools/cut_fashion_mnist.py /usr/share/datasets/fashion-mnist

The folder holds the four idx-ubyte.gz files, as Debian's dataset-fashion-mnist installs them.
With --all and --out, it writes the whole set instead, as a train and a test .npz.
"""

import argparse
import gzip
import pathlib

import numpy as np

ASSETS = pathlib.Path(__file__).parents[1] / "circlegan_jax" / "data" / "assets"
CLASS_NAMES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
SPLITS = {"train": ("train", 600), "test": ("t10k", 200)}  # the files' prefix, and the images kept of each class


def read_idx(path: pathlib.Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--out", type=pathlib.Path, default=ASSETS)
    parser.add_argument("--all", action="store_true")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for split, (prefix, per_class) in SPLITS.items():
        images = read_idx(args.folder / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
        labels = read_idx(args.folder / f"{prefix}-labels-idx1-ubyte.gz", 8)
        firsts = [np.flatnonzero(labels == label)[: None if args.all else per_class] for label in range(10)]
        rows = np.sort(np.concatenate(firsts))
        padded = np.pad(images[rows], ((0, 0), (2, 2), (2, 2), (0, 0)))
        path = args.out / f"fashion_mnist_{split}.npz"
        np.savez_compressed(path, images=padded, labels=labels[rows], class_names=CLASS_NAMES)


if __name__ == "__main__":
    main()
