from pathlib import Path

from fundus_audit.commands.flags import DataFlags, MaxFailed, QualityFlags, ResourceFlags
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.destination import destination
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.model_lookup import STARTER_GRADER, find_graders, find_model, find_quality_filter
from fundus_audit.engine.quality import QualitySettings
from fundus_audit.engine.resources import Resources
from fundus_models.errors import InputError


def evaluate(
    *,
    out: Path = Path("runs/evaluate"),
    model: tuple[str, ...] = (),
    also: tuple[str, ...] = (),
    segmenter: str | None = None,
    annotator: Path | None = None,
    max_failed: MaxFailed = 0.25,
    data: DataFlags = DataSettings(),
    quality: QualityFlags = QualitySettings(),
    resources: ResourceFlags = Resources(),
) -> None:
    """Measure graders against a dataset's labels, or a segmenter or a second annotator against its masks.

    Parameters
    ----------
    out
        The run's folder.
    model
        A starter's name, a bundle folder or a models:/ URI. Repeat it to compare graders.
        By default the starter grader.
    also
        Another test set for the graders, as LAYOUT=PATH or LAYOUT:SPLIT=PATH. May be repeated.
    segmenter
        A segmenter to measure instead.
    annotator
        A second annotator's masks folder or table of points, laid out as for --masks or --points.
    """
    if sum(map(bool, (model or also, segmenter, annotator))) > 1:
        raise InputError("Give only one of --model, --segmenter and --annotator.")
    test_sets = [data, *map(_test_set, also)]
    from fundus_audit.engine.lifecycle import check_failures
    from fundus_audit.evaluate.printing import graders_as_text, masks_as_text

    with destination(out) as (folder, shown):
        if len(model) == 1 and find_model(model[0], folder).spec.kind == "segmenter":
            segmenter = model[0]
        if judged := find_model(segmenter, folder) if segmenter else annotator:
            from fundus_audit.evaluate.segmenters import evaluate_masks

            if quality != QualitySettings():
                raise InputError("Masks are evaluated on every photograph. Leave out the quality filter.")
            text = masks_as_text(evaluate_masks(data, judged, resources, folder))
        else:
            from fundus_audit.evaluate.graders import evaluate_graders

            graders, keep = (
                find_graders(model or [STARTER_GRADER], folder),
                find_quality_filter(quality, folder),
            )
            text = graders_as_text(evaluate_graders(test_sets, graders, keep, resources, folder))
        print(f"\n{text}\n\nReport: {shown}/report.html")
        check_failures(RunFolder(folder), max_failed)


def _test_set(text: str) -> DataSettings:
    layout, _, path = text.partition("=")
    if not path:
        raise InputError(f"Cannot read --also {text}. Write it like eyepacs:test=/data/eyepacs.")
    dataset, _, split = layout.partition(":")
    return DataSettings(dataset=dataset, split=split or None, data=Path(path))
