"""A model as ONNX, and as a Hugging Face repository."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
import urllib.parse

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import CLASS_NAMES, circlegan, untrained

from circlegan_jax import UserError, export, load, load_config
from circlegan_jax.models.onnx_export import write_onnx
from circlegan_jax.models.onnx_graph import BATCH, Graph
from circlegan_jax.networks import GeneratorFamily

FAMILIES = {
    "sagan": {},
    "biggan": {},
    "sagan_deconv": {},
    "amgan": {},
    "folder": {"data.image_size": 32},
    "folder:light": {"scale": 0.25},
    "folder:r3gan": {"data.image_size": 16},
    "spheregan": {"generator.architecture": "spheregan"},
    "circlegan": {"data.image_size": "48x32", "data.channels": 4},
}
WITHOUT_JAX = """
import sys, numpy as np, onnxruntime
given = np.load("given.npz")
np.save("out.npy", onnxruntime.InferenceSession("g.onnx").run(["images"], dict(given))[0])
assert "jax" not in sys.modules
"""


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_onnx_draws_what_sample_draws(name, tmp_path):
    write_onnx(model := untrained(name, **FAMILIES[name]), tmp_path / "g.onnx")
    onnx.checker.check_model(tmp_path / "g.onnx", full_check=True)
    session, expected = onnxruntime.InferenceSession(tmp_path / "g.onnx"), model.sample(7)
    assert expected.std(0).mean() > 1
    for count in (1, 7):
        (images,) = session.run(["images"], {"z": model.latents(count), "labels": np.int64(model.labels(count))})
        np.testing.assert_allclose((images + 1) * 127.5, expected[:count], atol=1)


def test_every_shipped_family_is_covered():
    covered = {
        load_config(name if "folder" in name else f"quickstart:{name}", FAMILIES[name]).generator.architecture
        for name in FAMILIES
    }
    assert covered == {name for name, family in GeneratorFamily.registry.items() if not family.source}


def test_the_command_writes_a_file_that_needs_no_jax(finished_run, tmp_path):
    for _ in range(2):  # It replaces its own.
        circlegan("export", f"--workdir={finished_run}", f"--out={tmp_path / 'g.onnx'}")
    model = load(finished_run)
    np.savez(tmp_path / "given.npz", z=model.latents(5), labels=np.int64(model.labels(5)))
    subprocess.run([sys.executable, "-c", WITHOUT_JAX], cwd=tmp_path, check=True)
    np.testing.assert_allclose((np.load(tmp_path / "out.npy") + 1) * 127.5, model.sample(5), atol=1)
    assert json.loads(onnx.load(tmp_path / "g.onnx").metadata_props[0].value) == CLASS_NAMES
    (tmp_path / "theirs.onnx").write_text("another model")
    for out, message in (("theirs.onnx", "--overwrite"), ("g.pt", "a folder, or a file that ends in .onnx")):
        with pytest.raises(UserError, match=message):
            export(finished_run, tmp_path / out)


def test_an_operation_with_no_translation_is_named():
    with pytest.raises(UserError, match="uses sort"):
        Graph("z").call(jnp.sort, [jax.ShapeDtypeStruct((BATCH, 3), np.float32)], ["z"])


def test_the_card_is_valid_and_shows_names_as_text(run, data, tmp_path):
    circlegan("evaluate", f"--workdir={run}", "--metrics=gan_test", "--classifier_steps=4", "--num=30")
    export(run, tmp_path / "shared")
    card = huggingface_hub.ModelCard.load(tmp_path / "shared" / "README.md")
    assert card.data.pipeline_tag == "unconditional-image-generation" and (tmp_path / "shared/samples.png").exists()
    assert "| `gan_test` |" in card.text and "36 images of shades" in card.text
    assert "<b>" not in card.text and "&#60;b&#62;mid" in card.text and str(data.parent) not in card.text


@pytest.fixture
def hub(finished_run, tmp_path):
    """The environment of a program whose Hugging Face is a server on loopback, which has one model: me/shades."""
    export(finished_run, tmp_path / "repository", discriminator=True)
    contents, commit = {path.name: path.read_bytes() for path in (tmp_path / "repository").iterdir()}, "a" * 40

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = urllib.parse.urlparse(self.path).path
            listing = [{"type": "file", "path": name, "size": len(x), "oid": commit} for name, x in contents.items()]
            facts = {"id": "me/shades", "sha": commit, "siblings": [{"rfilename": name} for name in contents]}
            answer = json.dumps(listing if "/tree/" in path else facts).encode()
            body = contents.get(path.rpartition("/")[2], answer)
            self.send_response(200 if "/me/shades" in path else 404)
            for header in (
                ("Content-Length", len(body)),
                ("ETag", hashlib.sha1(body).hexdigest()),
                ("X-Repo-Commit", commit),
            ):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        yield {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
        server.shutdown()


@pytest.mark.slow
def test_a_model_on_the_hub_loads_and_fine_tunes(hub, finished_run, data, tmp_path):
    program = f"""
import numpy as np, pytest
from circlegan_jax import UserError, load, train
from helpers import tiny_config
np.save("samples.npy", load("hf://me/shades").sample(4))
for steps in (1, 2):
    train(tiny_config({str(data)!r}, finetune_from="hf://me/shades", steps=steps), "tuned")
with pytest.raises(UserError, match="hf://me/other could not be fetched"):
    load("hf://me/other")
"""
    environment = hub | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.count("Re-initialised: nothing") == 2 and not done.returncode, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "samples.npy"), load(finished_run).sample(4))
