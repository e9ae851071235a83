"""A trained ResNet-50 for the job's benchmark: ImageNet's weights, with a head fitted to IDRiD's grades.

python benchmarks/fit_resnet.py IDRID_FOLDER OUT SIZE
"""

from pathlib import Path

import cyclopts
import timm
import torch
from sklearn.linear_model import LogisticRegression

from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_models.grader import Grader
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.specs import GraderSpec


@torch.no_grad()
def main(idrid: Path, out: Path, size: int) -> None:
    records = read_dataset(
        DataSettings(data=idrid, dataset="idrid-grading", split="train", limit=200)
    ).records
    network = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=5).eval()
    spec = GraderSpec(name=out.name, network={"backbone": "resnet50"}, head={}, preprocessing={"size": size})
    grader = Grader(spec, network)
    inputs = (grader.inputs(grader.frame(PhotographFile(record.path))[None]) for record in records)
    features = torch.cat([network.forward_head(network.forward_features(x), pre_logits=True) for x in inputs])
    head = LogisticRegression(alpha=10, max_iter=2000).fit(
        features / features.std(), [r.grade for r in records]
    )
    network.fc.weight.copy_(torch.from_numpy(head.coef_) / features.std())
    network.fc.bias.copy_(torch.from_numpy(head.intercept_))
    grader.bundle().write(out)


if __name__ == "__main__":
    cyclopts.run(main)
