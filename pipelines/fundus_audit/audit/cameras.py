"""The dust survey as cameras.parquet, so that a resumed run scores the very same spots."""

from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.stored_masks import decode_mask, encode_mask
from fundus_audit.files import written_whole
from fundus_audit.measures.dust import Camera, find_dust


def survey_cameras(run: RunFolder, records: Sequence[ImageRecord]) -> None:
    """Add the cameras of `records` that have not been surveyed yet."""
    file, columns = run.path / "cameras.parquet", ["width", "height", "photographs", "spots", "png", "jpeg"]
    rows = list(run.table("cameras").itertuples(index=False, name=None)) if file.exists() else []
    for camera in find_dust(records, skip={row[:2] for row in rows}):
        rows.append(
            (*camera.size, camera.photographs, camera.spots, encode_mask(camera.mask), _picture(camera))
        )
    with written_whole(file) as path:
        pd.DataFrame(rows, columns=columns).to_parquet(path)


def read_dust(run: RunFolder) -> dict[tuple[int, int], np.ndarray]:
    """A boolean mask over the whole photograph, by each surveyed camera's size."""
    return {(row.width, row.height): decode_mask(row.png) > 0 for row in run.table("cameras").itertuples()}


def _picture(camera: Camera) -> bytes:
    """The median with its contrast raised, and a ring around each spot."""
    picture = cv2.cvtColor(cv2.addWeighted(camera.median, 3, camera.median, 0, -256), cv2.COLOR_GRAY2BGR)
    scale = picture.shape[1] / camera.size[0]
    for x, y, _ in camera.spots:
        cv2.circle(picture, (round(x * scale), round(y * scale)), 13, (66, 228, 240), 1, cv2.LINE_AA)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()
