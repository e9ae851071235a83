"""Find the model that a `--model` or `--segmenter` names."""

import tempfile
from pathlib import Path

from fundus_audit.tracking import download_model
from fundus_models.bundle import ModelBundle

STARTER_GRADER = "starter-grader"
STARTER_SEGMENTER = "starter-segmenter"


def find_model(model: str, out: Path) -> ModelBundle:
    """A starter's name, a bundle folder, or a `models:/` URI in the MLflow store that `out` logs to."""
    if not model.startswith("models:/"):
        return ModelBundle.read(model)
    with tempfile.TemporaryDirectory() as folder:
        return ModelBundle.read(download_model(model, out.parent, Path(folder)))
