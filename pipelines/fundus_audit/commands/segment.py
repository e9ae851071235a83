from pathlib import Path

from fundus_audit.commands.flags import DataFlags, MaxFailed, ResourceFlags
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.destination import destination
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.model_lookup import STARTER_SEGMENTER
from fundus_audit.engine.resources import Resources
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
    from fundus_audit.engine.lifecycle import check_failures
    from fundus_audit.segment import job
    from fundus_audit.segment.sheet import write_mask_sheet

    with destination(out) as (folder, shown):
        run = RunFolder(folder)
        for region, share in job.segment(data, segmenter, resources, folder).items():
            print(f"{REGIONS[region]}: found in {share:.0%} of photographs")
        print(f"Contact sheet: {shown}/{write_mask_sheet(run).name}")
        if export_masks:
            print(f"Masks: {shown}/{job.export_masks(run).name}")
        print(f"Reuse them with: explain --segmenter {shown}")
        check_failures(run, max_failed)
