"""Write VERSION.zip with a release's own code: a bundle, three run folders and a study, from generated eyes.

PYTHONPATH=CHECKOUT/models:CHECKOUT/pipelines python write_archive.py VERSION.zip
"""

import shutil
import sys
import tempfile
from pathlib import Path

import torch
from fastapi.testclient import TestClient

from fundus_audit.cli import main
from fundus_audit.datasets.sample import write_sample
from fundus_audit.study.database import Study
from fundus_audit.study.server import build_app
from fundus_models.grader import Grader
from fundus_models.networks.graders import build_grader
from fundus_models.specs import GraderSpec

ANSWERS = {
    "annotation": {"seconds": 9, "marks": [{"region": "MA", "x": 0.5, "y": 0.5}]},
    "review": {"seconds": 3, "structures": ["OD"]},
}


def write(root):
    write_sample(root / "eyes", count=6, size=120)
    network = {"kind": "bagnet", "width": 0.0625, "blocks": [1, 1, 1, 1]}
    spec = GraderSpec(name="small", network=network, head={}, preprocessing={"size": 64})
    torch.manual_seed(0)
    module = build_grader(spec.network, 5).eval()
    module.evidence.weight.data[1:].abs_()
    module.evidence.bias.data.zero_()
    module.evidence.weight.data[0] = 0
    Grader(spec, module).bundle().write(root / "bundle")
    data, model = f"--data={root}/eyes", f"--model={root}/bundle"
    main(["segment", data, f"--out={root}/segment"])
    main(["evaluate", data, model, f"--out={root}/evaluate"])
    main(["explain", data, model, "--segmenter=none", "--score-size=64", f"--out={root}/explain"])
    design = ["--readers=ann", "--arms=none", "--annotate=2", "--review=2", "--size=512"]
    main(["study", "create", f"{root}/explain", *design, f"--out={root}/study"])
    with Study(root / "study") as study:
        client = TestClient(build_app(study), study.links("http://testserver")["ann"])
        while cases := client.get("state").json()["cases"]:
            client.post(f"cases/{cases[0]['position']}", json=ANSWERS[cases[0]["task"]]).raise_for_status()
    for pattern in ("**/report.html", "**/mlflow.*", "**/.*lock", "segment/masks.jpg"):
        for path in list(root.glob(pattern)):
            path.unlink()
    for folder in ("mlflow-artifacts", "explain/export"):
        shutil.rmtree(root / folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
