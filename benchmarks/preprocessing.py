"""What a user's own preprocessing function costs, beside the built-in preprocessing at the same size.

Times are this process's CPU time, summed over its threads.
"""

import time
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import timm
import torch
from PIL import Image
from subjects import Subjects
from timing import Row, one_thread, side_by_side
from torchvision.transforms import functional

from fundus_audit import Audit
from fundus_audit.audit.shortcuts.copies import Copies, MaskedPhotograph
from fundus_audit.measures.coverage import gather_regions
from fundus_models.camera.shot import USUAL_DETAIL
from fundus_models.exchange import grader_input
from fundus_models.imaging.own_preprocessing import LivePreprocess, OwnPreprocessing
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.importing.inputs import own_preprocessing
from fundus_models.importing.options import ImportOptions
from fundus_models.regions import CAMERA_TESTS
from fundus_models.specs import GraderSpec

SIZE, BUILT_IN = 224, "built-in preprocessing"


def opencv_resize(photograph: np.ndarray) -> np.ndarray:
    return cv2.resize(photograph, (SIZE, SIZE)) / 255


def centre_crop(photograph: np.ndarray) -> torch.Tensor:
    resized = functional.resize(Image.fromarray(photograph), SIZE * 8 // 7)
    return functional.to_tensor(functional.center_crop(resized, SIZE))


def ben_graham(photograph: np.ndarray) -> np.ndarray:
    lit = cv2.cvtColor(photograph, cv2.COLOR_RGB2GRAY) > 15
    left, top, width, height = cv2.boundingRect(lit.astype(np.uint8))
    small = cv2.resize(photograph[top : top + height, left : left + width], (SIZE, SIZE))
    return cv2.addWeighted(small, 4, cv2.GaussianBlur(small, (0, 0), 10), -4, 128) / 255


FUNCTIONS = {"OpenCV resize": opencv_resize, "Centre crop": centre_crop, "Ben Graham": ben_graham}


def rows(subjects: Subjects) -> Iterator[Row]:
    step = max(1, len(subjects.records) // subjects.further)  # Neighbours often share a camera.
    records = subjects.records[::step][: subjects.further]
    with one_thread():
        for title, function in FUNCTIONS.items():
            own = own_preprocessing(LivePreprocess(title=title, function=function), ImportOptions(), None)
            eyes = (MaskedPhotograph(record, PhotographFile(record.path), {}) for record in records)
            for alike in zip(*[list(_steps(own, eye)) for eye in eyes], strict=True):
                ours, peer = np.mean([(row.ours, row.peer) for row in alike], axis=0)
                yield Row(f"{title}, each photograph: {alike[0].task}", ours, peer, BUILT_IN)
    yield from _audits([record.path for record in records])


def _steps(own: OwnPreprocessing, eye: MaskedPhotograph) -> Iterator[Row]:
    def compared(task: str, work: partial, rounds: int) -> Row:
        built_in = {BUILT_IN: partial(work, Preprocessing(size=SIZE))}
        return side_by_side(partial(work, own), built_in, rounds, time.process_time).row(task)

    pixels = eye.file.full_size.pixels
    alone = side_by_side(partial(own.frame, pixels), {"": lambda: None}, clock=time.process_time)
    yield Row("the function alone", alone.ours, 0, "")
    yield compared("from the file to the input", partial(_input, eye.record.path, False), 3)
    yield compared("the same, and finding its geometry", partial(_input, eye.record.path, True), 3)
    yield compared("the camera tests' edited copies", partial(_copies, eye), 1)


def _input(path: str, locate: bool, preprocessing: Preprocessing | OwnPreprocessing) -> None:
    grader_input(preprocessing, None, PhotographFile(path), locate)


def _copies(eye: MaskedPhotograph, preprocessing: Preprocessing | OwnPreprocessing) -> None:
    """The photograph is already decoded, and its copies are edited at the usual detail."""
    spec = GraderSpec(name="timed", network={"backbone": "resnet18"}, head={}, preprocessing=preprocessing)
    regions = gather_regions(eye.file.decoded_for().geometry(SIZE), {}, {}, ())
    marked = {region: plane for region, plane in regions.items() if plane is not None}
    Copies(eye._replace(regions=marked), {spec.name: spec}, USUAL_DETAIL, 0).retake(CAMERA_TESTS)


def _audits(paths: list[str]) -> Iterator[Row]:
    """Every photograph is kept, and with the checks it is in the sample too."""
    torch.manual_seed(0)
    network = timm.create_model("resnet18", num_classes=5, zero_init_last=False)
    Audit(network, size=SIZE, ig_steps=2).run(paths[0])  # a warm-up
    for checks in (False, True):
        audit = partial(Audit, network, ig_steps=12, dust=False, checks=checks)
        built_in = {BUILT_IN: partial(audit(size=SIZE).run, paths)}
        for title, function in FUNCTIONS.items():
            timing = side_by_side(
                partial(audit(preprocess=function).run, paths), built_in, 1, time.process_time
            )
            yield timing.row(
                f"{title}: an audit of {len(paths)}, {'with' if checks else 'without'} the checks"
            )
