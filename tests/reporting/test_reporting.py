import json
import re
import shutil

import numpy as np
import pytest
from helpers import circlegan, make_gan
from PIL import Image

from circlegan_jax import UserError, load, load_config, save_nearest
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.studies.tables import published_scores


def test_picture_commands(finished_run, tmp_path):
    def picture(command, name, *flags):
        circlegan(command, f"--workdir={finished_run}", f"--out={tmp_path / name}", *flags)
        return Image.open(tmp_path / name)

    assert picture("interpolate", "a.png", "--num=2", "--between=classes").height == 2 + 2 * 66
    assert picture("interpolate", "a.gif", "--num=1", "--frames=3", "--between=both").n_frames == 8
    assert picture("nearest", "b.png", "--num=3").height == 2 + 3 * 82
    assert np.asarray(picture("tsne", "c.png", "--num=6", "--classifier_steps=4")).std() > 0
    with pytest.raises(UserError, match="no attention"):
        picture("attention", "d.png")


def test_the_report_is_one_page_with_names_as_text(run):
    circlegan("evaluate", f"--workdir={run}", "--extractor=classifier", "--classifier_steps=4", "--num=30")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "lo')  # as a run that is going on may leave it
    circlegan("report", f"--workdir={run}")
    counts = json.loads((run / "histograms.json").read_text())["latitudes_real"]
    mean = np.average(np.arange(0.125, 90, 0.25), weights=counts)
    assert sum(counts) == 16 and mean == pytest.approx(Workdir.at(run).metrics()[-1]["latitude_real"], abs=0.13)
    html = (run / "report.html").read_text()
    assert "<td>grey, &lt;b&gt;mid&lt;/b&gt;</td><td>12</td>" in html and "<b>" not in html and "fid_classifier" in html
    assert html.count("<img") == html.count('src="data:image') == 5 and "://" not in html


def test_a_comparison_shows_only_the_fields_that_differ(run, finished_run, tmp_path):
    other = shutil.copytree(run, tmp_path / "<i>" / run.name)
    config = json.loads((run / "config.json").read_text())
    (other / "config.json").write_text(json.dumps(config | {"seed": 77}))
    circlegan("report", f"--workdir={run}", "--compare", other, finished_run)
    differences = (run / "report.html").read_text().partition("configs differ")[2].partition("</table>")[0]
    assert re.findall("<th>(.*?)</th>", differences) == ["field", "moved run (1)", "moved run (2)", "finished"]
    assert re.findall("<td>(.*?)</td>", differences) == ["seed", "0", "77", "0"]


@pytest.mark.parametrize(
    ("command", "kinds"),
    [("sample", ".png, .jpg, .jpeg, .webp, .npz, or be a folder"), ("interpolate", ".png, .jpg, .jpeg, .webp, .gif")],
)
def test_a_wrong_file_type_is_answered_with_all_that_are_taken(finished_run, tmp_path, command, kinds):
    with pytest.raises(UserError, match=kinds):
        circlegan(command, f"--workdir={finished_run}", f"--out={tmp_path / 'a.bmp'}")


def test_the_copying_figure_is_zero_for_copies(finished_run, tmp_path):
    model = load(finished_run)
    np.savez(tmp_path / "own.npz", images=model.sample(40))
    figures = [
        save_nearest(model, tmp_path / "a.png", 3, seed=n, reference=tmp_path / "own.npz", among=30) for n in (0, 1)
    ]
    assert figures[0] == 0 and 0.7 < figures[1] < 1.3


def test_published_scores_appear_only_under_the_papers_protocol():
    def shown(overrides=None, origin="tfds:cifar10", **changes):
        protocol = {"images": 50_000, "weights": "raw", "truncation": None, "reference_digest": "a"}
        data = {"digest": "a", "origin": origin, "split": "train", "detail": 32, "size": 50_000}
        return published_scores(
            make_gan(load_config("cifar10", overrides)).settings.to_dict(), data, protocol | changes
        )

    assert shown({"seed": 3}) == {"is": 9.08, "fid": 5.72}
    assert shown(classifier_recipe={"depth": 32, "steps": 64_000})["gan_test"] == 96.1
    assert shown({"head.score": "add"}) == {"is": 9.01, "fid": 5.90}
    assert shown(images=5000) == shown(keep=0.5) == shown(reference_images=2000) == shown(weights="averaged") == {}
    assert shown({"head.name": "steady_circle"}) == shown({"head.tau": 2}) == {}
    assert shown({"steps": 100}) == shown(origin="cifar10-jpeg") == shown(reference_digest="b") == {}
