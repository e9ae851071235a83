"""The dust survey as cameras.parquet, so that a resumed run scores the very same spots."""

from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.regions.dust import Camera, find_dust
from fundus_audit.runs.files import written_whole
from fundus_audit.runs.folder import RunFolder
from fundus_audit.runs.masks import encode_mask


def survey_cameras(run: RunFolder, records: Sequence[ImageRecord]) -> dict[tuple[int, int], np.ndarray]:
    """Each surveyed camera's dust mask by its size. The photographs are opened only the first time."""
    if not (run.path / "cameras.parquet").exists():
        rows = [
            (*c.size, c.photographs, c.spots, encode_mask(c.mask), _picture(c)) for c in find_dust(records)
        ]
        with written_whole(run.path / "cameras.parquet") as path:
            pd.DataFrame(rows, columns=["width", "height", "photographs", "spots", "png", "jpeg"]).to_parquet(
                path
            )
    return {
        (row.width, row.height): cv2.imdecode(np.frombuffer(row.png, np.uint8), cv2.IMREAD_GRAYSCALE) > 0
        for row in run.table("cameras").itertuples()
    }


def _picture(camera: Camera) -> bytes:
    """The median with its contrast raised, and a ring around each spot."""
    picture = cv2.cvtColor(cv2.addWeighted(camera.median, 3, camera.median, 0, -256), cv2.COLOR_GRAY2BGR)
    scale = picture.shape[1] / camera.size[0]
    for x, y, _ in camera.spots:
        cv2.circle(picture, (round(x * scale), round(y * scale)), 13, (66, 228, 240), 1, cv2.LINE_AA)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()
