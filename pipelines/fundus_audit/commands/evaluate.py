from pathlib import Path

from fundus_audit.commands.flags import DataFlags, MaxFailed, ResourceFlags
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import find_model
from fundus_audit.resources import Resources
from fundus_audit.runs.folder import RunFolder, lasting_path
from fundus_models.errors import InputError


def evaluate(
    *,
    out: Path,
    segmenter: str | None = None,
    annotator: Path | None = None,
    max_failed: MaxFailed = 0.25,
    data: DataFlags = DataSettings(),
    resources: ResourceFlags = Resources(),
) -> None:
    """Measure a segmenter, or a second annotator, against a dataset's masks.

    Parameters
    ----------
    out
        The run's folder.
    segmenter
        A starter's name, a bundle folder or a models:/ URI.
    annotator
        A second annotator's masks folder or table of points, laid out as for --masks or --points.
    """
    out = lasting_path(out)
    judged = find_model(segmenter, out) if segmenter else annotator
    if judged is None or (segmenter and annotator):
        raise InputError("Give either --segmenter or --annotator.")
    from fundus_audit.report.findings import masks_as_text
    from fundus_audit.runs.streamed import check_failures
    from fundus_audit.segmentation.evaluation import evaluate_masks

    print(f"\n{masks_as_text(evaluate_masks(data, judged, resources, out))}\n\nReport: {out / 'report.html'}")
    check_failures(RunFolder(out), max_failed)
