"""A user's own preprocessing gives their own outputs, and heatmaps on the right pixels."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from fundus_audit import Audit
from fundus_audit.cli import main
from fundus_models.errors import InputError
from fundus_models.imaging.geometry import Box
from fundus_models.imaging.locating import find_placement
from fundus_models.imaging.orientation import ORIENTATIONS
from fundus_models.imaging.photograph import EXAMPLE_PHOTOGRAPH, PhotographFile

MANUAL = re.findall(
    r"```python\n([^`]*def preprocess[^`]*)```", (Path(__file__).parents[2] / "docs/importing.md").read_text()
)
PIPELINES = dict(zip(["centre crop", "cv2 resize", "RETFound", "Ben Graham"], MANUAL, strict=True)) | {
    "CLAHE and letterbox": """
import cv2
clahe = cv2.createCLAHE(3, (8, 8))
def preprocess(photograph):
    height = round(256 * photograph.shape[0] / photograph.shape[1])
    lab = cv2.cvtColor(cv2.resize(photograph, (256, height), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2LAB)
    lab[..., 0] = clahe.apply(lab[..., 0])
    top = (256 - height) // 2
    padded = cv2.copyMakeBorder(cv2.cvtColor(lab, cv2.COLOR_LAB2RGB), top, 256 - height - top, 0, 0, 0)
    return padded.transpose(2, 0, 1) / 127.5 - 1
""",
    "around the disc": """
import cv2
def preprocess(photograph):
    light = cv2.GaussianBlur(photograph[::16, ::16, 1], (0, 0), 6)
    x, y = (16 * each for each in cv2.minMaxLoc(light)[3])
    half = photograph.shape[0] // 2
    crop = photograph[max(y - half, 0) : y + half, max(x - half, 0) : x + half]
    if 2 * x < photograph.shape[1]:
        crop = cv2.flip(crop, 1)
    return cv2.resize(crop, (224, 224)).transpose(2, 0, 1) / 255
""",
    "Hugging Face": """
from transformers import ConvNextImageProcessor
processor = ConvNextImageProcessor(size={"shortest_edge": 224})
def preprocess(photograph):
    return processor(photograph, return_tensors="pt")["pixel_values"][0]
""",
}
SPOT_READER = """
import torch
from torch import nn
def build():
    layers = nn.Conv2d(3, 1, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 5)
    return nn.Sequential(*layers)
"""
SPOTS, RADIUS = {"IDRiD_01": (2350, 900), "IDRiD_04": (1800, 1950)}, 110
QUICK = {"segmenter": None, "score_size": 128, "dust": False}


def defined(code, name):
    exec(code, scope := {})
    return scope[name]


def as_the_user_reads(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


@pytest.fixture(scope="module")
def spotted(real_data, tmp_path_factory):
    """Real photographs at their full size, each with one blue spot."""
    folder = tmp_path_factory.mktemp("spotted")
    for name, centre in SPOTS.items():
        pixels = cv2.imread(
            str(real_data / f"idrid/A. Segmentation/1. Original Images/a. Training Set/{name}.jpg")
        )
        cv2.circle(pixels, centre, RADIUS, (255, 40, 0), -1)
        cv2.imwrite(str(folder / f"{name}.jpg"), pixels)
    return folder


def spot_reader(pipeline, folder):
    """The function, a network that reads only the spot in what it makes, and the user's own outputs."""
    preprocess, network = defined(PIPELINES[pipeline], "preprocess"), defined(SPOT_READER, "build")().eval()
    frames = [
        torch.as_tensor(preprocess(as_the_user_reads(folder / f"{name}.jpg"))).float() for name in SPOTS
    ]
    blueness = torch.tensor([1.0, 0, -1] if pipeline == "cv2 resize" else [-1.0, 0, 1])
    peak = min(torch.einsum("c,chw->hw", blueness, frame).max() for frame in frames)
    with torch.no_grad():
        network[0].weight[0, :, 0, 0], network[0].bias[0] = blueness / peak, -0.8
        network[-1].weight[:, 0] = 2000 * torch.arange(5)
        return preprocess, network, network(torch.stack(frames)).numpy()


def share_on_spot(values, extent, name):
    xs, ys = (
        start + (np.arange(count) + 0.5) * (stop - start) / count
        for start, stop, count in zip(extent[:2], extent[2:], values.shape[::-1], strict=True)
    )
    on_spot = np.hypot(xs - SPOTS[name][0], ys[:, None] - SPOTS[name][1]) <= RADIUS
    return values.clip(0)[on_spot].sum() / values.clip(0).sum()


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_api_gives_the_users_outputs_and_maps_on_the_spot(spotted, pipeline):
    preprocess, network, outputs = spot_reader(pipeline, spotted)
    result = Audit(network, preprocess=preprocess, ig_steps=4, **QUICK).run(spotted)
    assert np.ptp(outputs[:, 4]) > 0.01
    np.testing.assert_allclose(np.stack(result.predictions.outputs), outputs, atol=1e-4, rtol=0)
    for name in SPOTS:
        assert all(share_on_spot(*result.heatmap(name, method), name) >= 0.95 for method in ("gradcam", "ig"))


@pytest.mark.slow
def test_so_do_bundles_in_a_ray_job(spotted, imported, capsys):
    from fundus_audit.engine.cluster.session import ray_session
    from fundus_audit.engine.folder import RunFolder
    from fundus_audit.engine.stored_heatmaps import read_heatmaps

    own = {}
    for number, pipeline in enumerate(PIPELINES):
        _, network, own[f"m{number}"] = spot_reader(pipeline, spotted)
        Path("code").mkdir()
        Path("code/mine.py").write_text(PIPELINES[pipeline] + SPOT_READER)
        torch.save(network.state_dict(), "w.pt")
        pd.DataFrame(own[f"m{number}"], pd.Index(SPOTS, name="image")).add_prefix("logit_").to_csv("own.csv")
        flags = (
            "--factory code/mine.py:build --preprocess code/mine.py:preprocess --weights w.pt --head softmax"
        )
        imported(f"{flags} --predictions own.csv --data {spotted}", f"m{number}")
        shutil.rmtree("code")
    with ray_session():
        flags = [f"--data={spotted}", "--segmenter=none", "--ig-steps=4", "--workers=1", "--out=run"]
        main(["explain", *flags, *(f"--model={name}" for name in own)])
    assert "in one worker of" in capsys.readouterr().out
    for model, rows in pd.read_parquet("run/predictions.parquet").sort_values("image_id").groupby("model"):
        np.testing.assert_allclose(np.stack(rows.outputs), own[model], atol=1e-4, rtol=0)
    maps = read_heatmaps(RunFolder(Path("run")), SPOTS)
    assert len(maps) == 4 * len(PIPELINES)
    assert all(share_on_spot(*placed, name) >= 0.95 for (name, _, _), placed in maps.items())
    assert Path("run/report.html").read_text().count("was checked against its owner") == len(PIPELINES)


@pytest.fixture(scope="module")
def example():
    return PhotographFile(EXAMPLE_PHOTOGRAPH).full_size


@given(
    st.tuples(*[st.integers(-100, 450)] * 4),
    st.tuples(*[st.integers(96, 260)] * 2),
    st.sampled_from(ORIENTATIONS),
)
def test_any_crop_padding_resize_and_turn_is_found(example, margins, size, orientation):
    crop = Box(*margins[:2], *np.subtract(example.source_size, margins[2:]).tolist())
    stretch = np.divide(size, np.subtract(crop[2:], crop[:2]))
    assume(stretch.max() / stretch.min() < 3.9)

    def preprocess(pixels):
        upright = cv2.resize(np.asarray(Image.fromarray(pixels).crop(crop)), size).astype(np.float32)
        return np.ascontiguousarray(orientation.applied(upright.transpose(2, 0, 1)).transpose(1, 2, 0))

    frame = preprocess(example.pixels)
    found = find_placement(preprocess, example, frame)
    assert found.orientation == orientation and found.geometry.size == size
    assert np.abs(found.geometry.box_from_source(crop) - np.array([0, 0, *size])).max() < 0.5
    red = found.on_photograph(frame[..., 0], Box(0, 0, *frame.shape[1::-1]))
    np.testing.assert_allclose(found.plane(*red), frame[..., 0], atol=0.01)


def turned(pixels, degrees):
    return cv2.warpAffine(
        cv2.resize(pixels, (128, 128)), cv2.getRotationMatrix2D((64, 64), degrees, 1), (128, 128)
    )


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda pixels: turned(pixels, 4),
        lambda pixels: cv2.warpPolar(pixels, (128, 128), (705, 705), 700, cv2.WARP_POLAR_LINEAR),
        lambda pixels: np.hstack([turned(pixels, 0), turned(pixels[300:-300, 300:-300], 0)]),
        lambda pixels: turned(np.roll(pixels, int(pixels.sum()) % 900, 1), 0),
    ],
    ids=["rotated", "polar", "two views", "chaotic"],
)
def test_no_geometry_is_claimed_where_none_fits(example, preprocess):
    def frame(pixels):
        return preprocess(pixels).astype(np.float32)

    assert find_placement(frame, example, frame(example.pixels)) is None


def small_cnn(channels=3):
    layers = torch.nn.Conv2d(channels, 4, 3, 2, 1), torch.nn.Sigmoid(), torch.nn.AdaptiveAvgPool2d(1)
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(4, 5)).eval()


def test_without_a_geometry_the_verdict_runs_and_the_report_says_why(eyes):
    audit = Audit(
        small_cnn(), preprocess=lambda pixels: turned(pixels, 20) / 255, sample=6, max_sample=6, **QUICK
    )
    result = audit.run(eyes, limit=10)
    assert result.scores.empty and result.predictions.without_maps.notna().all()
    assert result.summary["grounds"]["Sequential"]["photographs"] == 6
    assert "has no heatmaps of 10 photographs, because its preprocessing is not" in str(result)
    assert "has no heatmaps of 10" in result.report("report.html").read_text()


def test_edits_reach_the_function_at_the_photographs_own_size(spotted):
    sizes, folder = set(), Path("five")
    folder.mkdir()
    for number in range(5):
        Image.open(spotted / "IDRiD_01.jpg").reduce(3).rotate(number).save(folder / f"p{number}.jpg")

    def preprocess(pixels):
        sizes.add(pixels.shape)
        return pixels[100:868:8, 300:1068:8] / 255

    tests = "focus,noise"
    audit = Audit(small_cnn(), preprocess=preprocess, data=folder, methods=(), skip_tests=tests, **QUICK)
    assert len(audit.run(folder).table("camera_edits")) and sizes == {(950, 1430, 3)}


def test_every_method_takes_one_channel_and_sizes_that_vary(eyes):
    def preprocess(pixels):
        return cv2.resize(pixels[..., 1], (48 + int(pixels.mean()) % 2 * 16, 40))[None] / 255

    few = {"ig_steps": 2, "smoothgrad_samples": 2, "occlusion_cells": 4, "lime_samples": 8, "rise_masks": 8}
    methods = ["hirescam", "ig", "smoothgrad", "occlusion", "lime", "rise"]
    result = Audit(small_cnn(1), preprocess=preprocess, methods=methods, checks=False, **few, **QUICK).run(
        eyes, limit=6
    )
    maps = result.table("heatmaps")
    assert len(maps) == 6 * len(methods) and set(maps.query("method == 'ig'").width) == {48, 64}
    np.testing.assert_allclose(
        maps[["left", "top", "right", "bottom"]],
        [[0, 0, *result.images.loc[0, ["width", "height"]]]] * 36,
        atol=4,
    )


def test_a_uniform_map_of_a_centre_crop_is_at_chance(eyes):
    network = small_cnn()
    network[0].weight.data *= 1e-4
    result = Audit(
        network,
        preprocess=lambda pixels: pixels[64:192, 64:192] / 255,
        methods="activation",
        checks=False,
        **QUICK,
    ).run(eyes, limit=6)
    scored = result.scores.query("status == 'ok' and region != 'outside'")
    assert len(scored) > 10
    np.testing.assert_allclose(scored.attribution_share, scored.attribution_share_chance, rtol=0.02)


def test_a_photograph_on_which_the_function_fails_is_a_failed_row(eyes):
    first = as_the_user_reads(sorted(eyes.glob("*.jpg"))[0])

    def preprocess(pixels):
        assert not np.array_equal(pixels, first), "no disc found"
        return turned(pixels, 0)

    images = Audit(small_cnn(), preprocess=preprocess, methods=(), checks=False, **QUICK).run(eyes).images
    assert images.reason.dropna().str.contains("preprocess failed with AssertionError: no disc").tolist() == [
        True
    ]


@pytest.mark.parametrize(
    ("preprocess", "options", "message"),
    [
        (lambda pixels: turned(pixels, np.random.rand()), {}, "without random augmentation"),
        (lambda pixels: pixels.convert("L"), {}, "PIL.Image.fromarray"),
        (lambda pixels: {"image": pixels}, {}, "gives dict"),
        (lambda pixels: pixels[0], {}, "not \\(3, height, width\\)"),
        (lambda pixels: turned(pixels, 0), {"mean": 0.5}, "Leave out --mean"),
        (lambda pixels: turned(pixels, 0), {"size": 64}, "Leave out --size"),
        (None, {}, "--preprocess, or the --size"),
    ],
)
def test_a_function_that_cannot_be_right_stops_the_import(preprocess, options, message):
    with pytest.raises(InputError, match=message):
        Audit(small_cnn(), None, preprocess=preprocess, **options)


def test_timms_own_configuration_and_an_oblong_size(imported, eyes):
    import timm

    network, path = timm.create_model("test_vit", num_classes=5).eval(), next(eyes.glob("*.jpg"))
    torch.save(network.state_dict(), "vit.pt")
    grader = imported("--timm test_vit --weights vit.pt --preprocess timm")
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(network))(Image.open(path))
    assert grader.inputs(grader.frame(PhotographFile(str(path)))[None])[0].equal(own)

    torch.save(timm.create_model("test_resnet", num_classes=5).state_dict(), "cnn.pt")
    grader = imported("--timm test_resnet --weights cnn.pt --size 64,96 --crop none", "oblong")
    squeezed = Image.open(path).resize((96, 64), Image.Resampling.BILINEAR)
    assert np.array_equal(grader.frame(PhotographFile(str(path))), squeezed)
    assert json.loads(Path("oblong/bundle.json").read_bytes())["format_version"] == 2
