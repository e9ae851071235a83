import numpy as np
import pytest
import torch
from torch import nn

from fundus_models.attribution.explainer import Explainer
from fundus_models.attribution.methods import AttributionSettings
from fundus_models.grader import Grader
from fundus_models.specs import GraderSpec

QUICK = {"ig_steps": 8, "smoothgrad_samples": 4, "occlusion_cells": 4, "lime_samples": 20, "rise_masks": 20}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def explainer():
    def build(network, methods, size=32, head="softmax", layer=None, **settings):
        spec = GraderSpec(
            name="tiny",
            network={"backbone": "unused"},
            head={"kind": head},
            preprocessing={"size": size},
            cam_layer=layer,
        )
        return Explainer(Grader(spec, network), AttributionSettings(methods=methods, **QUICK | settings))

    return build


@pytest.fixture(scope="session")
def frames():
    """Smooth random frames with some grain."""

    def draw(count, size=32):
        random = np.random.default_rng(1)
        blocks = random.integers(30, 200, (count, 8, 8, 3)).repeat(size // 8, 1).repeat(size // 8, 2)
        return (blocks + random.integers(0, 30, blocks.shape)).astype(np.uint8)

    return draw


@pytest.fixture(scope="session")
def as_trained():
    """Give every batch norm its own scale, shift and statistics, so that a wrong folding shows."""

    def unsettle(network):
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):
                for tensor in (norm.weight, norm.running_var):
                    nn.init.uniform_(tensor, 0.7, 1.3)
                for tensor in (norm.bias, norm.running_mean):
                    nn.init.normal_(tensor, std=0.1)
        return network.eval()

    return unsettle


@pytest.fixture(scope="session")
def cnn(as_trained):
    def build(outputs=5, inplace=True):
        torch.manual_seed(0)
        layers = []
        for before, after, stride in [(3, 6, 2), (6, 10, 1), (10, 12, 2)]:
            layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU(inplace)]
        return as_trained(
            nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, outputs))
        )

    return build
