from pathlib import Path

from fundus_audit.commands.flags import DataFlags, MaxFailed, ResourceFlags
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import STARTER_SEGMENTER
from fundus_audit.resources import Resources
from fundus_audit.runs.destination import destination
from fundus_audit.runs.folder import RunFolder
from fundus_models.regions import REGIONS


def segment(
    *,
    out: Path = Path("runs/segment"),
    segmenter: tuple[str, ...] = (STARTER_SEGMENTER,),
    export_masks: bool = False,
    max_failed: MaxFailed = 0.25,
    data: DataFlags = DataSettings(),
    resources: ResourceFlags = Resources(),
) -> None:
    """Predict every photograph's masks, for `explain --segmenter OUT` to reuse. Running it again resumes.

    Parameters
    ----------
    out
        The run's folder.
    segmenter
        A starter's name, a bundle folder or a models:/ URI. Repeat it to combine several.
    export_masks
        Also write OUT/masks/REGION/NAME.png, in each photograph's own pixels.
    """
    from fundus_audit.report.masks import write_mask_sheet
    from fundus_audit.runs.streamed import check_failures
    from fundus_audit.segmentation import job

    with destination(out) as (folder, shown):
        run = RunFolder(folder)
        for region, share in job.segment(data, segmenter, resources, folder).items():
            print(f"{REGIONS[region]}: found in {share:.0%} of photographs")
        print(f"Contact sheet: {shown}/{write_mask_sheet(run).name}")
        if export_masks:
            print(f"Masks: {shown}/{job.export_masks(run).name}")
        print(f"Reuse them with: explain --segmenter {shown}")
        check_failures(run, max_failed)
