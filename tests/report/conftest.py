import shutil

import pandas as pd
import pytest

from fundus_audit.cli import main

HOSTILE = "<img src=x onerror=fail()> it's"


@pytest.fixture(scope="session")
def cohort(eyes, tmp_path_factory):
    """The generated eyes, with two more columns, a hostile id and a file that cannot be read."""
    folder = shutil.copytree(eyes, tmp_path_factory.mktemp("cohort") / "eyes")
    for path in list(folder.rglob("p10_right.*")):
        path.rename(path.with_stem(HOSTILE))
    (folder / "p99_broken.jpg").write_bytes(b"not a photograph")
    labels = pd.read_csv(folder / "labels.csv").replace({"image": {"p10_right": HOSTILE}})
    labels.assign(site=["North"] * 10 + ["South"] * 10, age=range(40, 60)).to_csv(
        folder / "labels.csv", index=False
    )
    return folder


@pytest.fixture(scope="session")
def binary_model(small_model, tmp_path_factory):
    """Untrained like `small_model`, with two classes."""
    import torch

    from fundus_models.bundle import ModelBundle
    from fundus_models.grader import Grader
    from fundus_models.networks.graders import build_grader
    from fundus_models.specs import Head

    head = Head(classes=("not referable", "referable"), positive_from=2)
    spec = ModelBundle.read(str(small_model)).grader.model_copy(update={"name": "binary", "head": head})
    torch.manual_seed(1)
    network = build_grader(spec.network, 2).eval()
    network.evidence.weight.data[1:].abs_()
    Grader(spec, network).bundle().write(folder := tmp_path_factory.mktemp("binary"))
    return folder


@pytest.fixture(scope="session")
def flags(cohort):
    small = ["--score-size=96", "--ig-steps=2", "--sample=8", "--max-sample=8", "--keep-maps=1"]
    return ["explain", f"--data={cohort}", "--segmenter=none", "--no-dust", "--workers=1", *small]


@pytest.fixture(scope="session")
def pair(flags, small_model, binary_model, tmp_path_factory):
    """The command of a finished audit of two models, and its folder."""
    out = tmp_path_factory.mktemp("home") / "My Runs" / "pair"
    command = [*flags, f"--model={small_model}", f"--model={binary_model}", "--by=site", f"--out={out}"]
    main(command)
    return command, out


@pytest.fixture
def open_report(browser):
    """A page may log nothing, and fetch nothing."""
    faults = []

    def visit(path, width=1280, height=800):
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("data:", "file:")) or faults.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert not faults
