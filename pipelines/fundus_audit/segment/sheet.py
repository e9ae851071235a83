"""A contact sheet of a `segment` run's masks."""

from pathlib import Path

from fundus_audit.datasets.splits import shuffle_key
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.stored_masks import read_mask
from fundus_audit.engine.tables import decode_for_frame, frame_of
from fundus_audit.pages.contact_sheet import Tile, write_contact_sheet

PHOTOGRAPHS = 60
SIDE = 384


def write_mask_sheet(run: RunFolder) -> Path:
    """A random sample of the photographs, the same each time."""
    images = run.table("images").set_index("image_id")
    chosen = sorted(sorted(images.index, key=shuffle_key)[:PHOTOGRAPHS])
    masks = run.table("masks", filters=[("image_id", "in", chosen)])
    tiles = []
    for image_id in chosen:
        rows = masks[masks.image_id == image_id].to_dict("records")
        if not rows:
            tiles.append(Tile(f"{image_id}: {images.reason[image_id]}"))
            continue
        geometry = frame_of(images.loc[image_id], SIDE)
        pixels, _ = decode_for_frame(images.loc[image_id], geometry)
        least = {"vessels": 0.5}  # a lesion shows however little of a pixel it covers
        planes = {r["region"]: geometry.coverage(*read_mask(r)) > least.get(r["region"], 0.05) for r in rows}
        tiles.append(Tile(image_id, geometry.image(pixels), planes))
    return write_contact_sheet(tiles, run.path / "masks.jpg")
