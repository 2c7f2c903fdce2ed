"""Small sets written by TFDS itself, which needs no TensorFlow to write ArrayRecord from bytes."""

import io

import tensorflow_datasets as tfds
from helpers import encoded, noise


def write_set(data_dir, file_format="array_record", name="swatches", class_names=("red", "green", "blue"), size=8):
    def examples(self, split):
        for index in range(12):
            label = -1 if split == "unlabelled" or (split == "mixed" and index % 2) else index % 3
            yield index, {"image": io.BytesIO(encoded(noise(index, size))), "label": label}

    def info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=class_names)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def splits(self, _):
        return {split: examples(self, split) for split in ("train", "test", "unlabelled", "mixed")}

    members = {"VERSION": tfds.core.Version("1.0.0"), "name": name, "__module__": __name__}
    members |= {"_info": info, "_split_generators": splits, "_generate_examples": examples}
    with tfds.core.registered.skip_registration():
        builder = type(tfds.core.GeneratorBasedBuilder)("Swatches", (tfds.core.GeneratorBasedBuilder,), members)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder(data_dir=data_dir, file_format=file_format).download_and_prepare(download_config=config)
    return str(data_dir)
