import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Test processes run side by side, and threads that wait for a busy core only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder holding idrid/ and reader-study/."""
    folder = os.environ.get("FUNDUS_AUDIT_TEST_DATA")
    if not folder:
        pytest.skip("set FUNDUS_AUDIT_TEST_DATA to the folder holding idrid/ and reader-study/")
    return Path(folder).resolve()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install Chromium to test the pages")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def eyes(tmp_path_factory):
    """Twenty small generated photographs, with labels and masks."""
    from fundus_audit.datasets.sample import write_sample

    return write_sample(tmp_path_factory.mktemp("generated") / "eyes", size=256)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The folder of an untrained BagNet that takes milliseconds."""
    import torch

    from fundus_models.grader import Grader
    from fundus_models.networks.graders import build_grader
    from fundus_models.specs import GraderSpec

    network = {"kind": "bagnet", "width": 0.125, "blocks": [1, 1, 1, 1]}
    spec = GraderSpec(name="small", network=network, head={}, preprocessing={"size": 96})
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("small")
    network = build_grader(spec.network, 5).eval()
    network.evidence.weight.data[1:].abs_()  # so that its maps are not blank
    network.evidence.bias.data.zero_()
    Grader(spec, network).bundle().write(folder)
    return folder
