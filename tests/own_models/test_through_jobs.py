"""Three kinds of foreign model, each audited in two commands."""

import pandas as pd
import pytest
import timm
import torch
import torchvision

from fundus_audit.cli import main
from fundus_models.bundle import ModelBundle
from fundus_models.grader import Grader
from fundus_models.imaging.photograph import PhotographFile

DENSENET = "torchvision.models.DenseNet(8, (2, 2), 16, num_classes=5)"


@pytest.mark.slow
def test_a_densenet_a_vit_and_a_regression_model(eyes, tmp_path):
    torch.manual_seed(0)
    (tmp_path / "mine.py").write_text(f"import torchvision\ndef build():\n    return {DENSENET}")
    networks = {
        "densenet": (eval(DENSENET, {"torchvision": torchvision}), f"--factory={tmp_path}/mine.py:build"),
        "vit": (timm.create_model("test_vit", num_classes=5, img_size=64), "--timm=test_vit"),
        "regression": (timm.create_model("resnet10t", num_classes=1), "--timm=resnet10t"),
    }
    for name, (network, source) in networks.items():
        torch.save(network.eval().state_dict(), tmp_path / f"{name}.pt")
        main(
            [
                "import-model",
                source,
                f"--weights={tmp_path}/{name}.pt",
                "--size=64",
                f"--out={tmp_path / name}",
            ]
        )
    (tmp_path / "mine.py").unlink()
    models = [f"--model={tmp_path / name}" for name in networks]
    quick = ["--limit=2", "--segmenter=none", "--ig-steps=4", "--score-size=64", "--workers=1"]
    main(["explain", f"--data={eyes}", *models, *quick, f"--out={tmp_path}/run"])

    images, predictions, scores = (
        pd.read_parquet(tmp_path / f"run/{t}.parquet") for t in ("images", "predictions", "scores")
    )
    for name, (network, _) in networks.items():
        grader = Grader.load(ModelBundle.read(tmp_path / name))
        expected = network(grader.inputs(grader.frame(PhotographFile(images.path[0]))[None]))[0]
        assert predictions[predictions.model == name].outputs.iloc[0] == pytest.approx(
            expected.tolist(), abs=1e-4
        )
        outside = scores.query("model == @name and region == 'outside' and method == 'ig'")
        assert outside.attribution_share.between(0, 1).all() and len(outside) == 2
