from pathlib import Path

import pytest
import torch

from fundus_audit.cli import main
from fundus_models.bundle import ModelBundle
from fundus_models.grader import Grader


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def imported():
    def run(flags, out="bundle"):
        main(["import-model", *flags.split(), f"--out={out}"])
        return Grader.load(ModelBundle.read(out))

    return run


@pytest.fixture(scope="session")
def refusal(imported):
    def run(flags):
        with pytest.raises(SystemExit) as stopped:
            imported(flags, "refused")
        assert not Path("refused").exists()
        return str(stopped.value)

    return run


@pytest.fixture(scope="session")
def plain_gradcam():
    """In plain torch, for the log-odds of disease. `grid` makes (1, channels, h, w) of the layer's output."""

    def gradcam(network, layer, inputs, grid=lambda features: features, rectified=True):
        kept = []
        with layer.register_forward_hook(lambda _, __, output: kept.append(output) or output.clone()):
            logits = network(inputs.clone().contiguous().requires_grad_())
        logits = getattr(logits, "logits", logits)[0]
        (gradient,) = torch.autograd.grad(logits[1:].logsumexp(0) - logits[0], kept)
        plane = (grid(gradient).mean((2, 3), keepdim=True) * grid(kept[0])).sum(1)[0].detach()
        return plane.relu() if rectified else plane

    return gradcam
