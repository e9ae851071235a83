"""What passes between the stages of the default audit."""

import pickle
import subprocess
import sys

from PIL import Image

from fundus_audit.audit.explaining import Explaining
from fundus_audit.audit.masking import Masking
from fundus_audit.audit.options import AuditSettings
from fundus_audit.datasets.files import photograph_record
from fundus_audit.engine.assignment import Assignment
from fundus_audit.engine.models import Models
from fundus_audit.engine.opening import photograph_stages
from fundus_models.bundle import ModelBundle

CPU_TASKS = """if True:
    import pickle, sys
    sys.modules["torch"] = None
    prepare, score, assignment, answer = pickle.load(sys.stdin.buffer)
    print(*score(prepare(assignment)[1], answer).tables)
"""


def test_cpu_tasks_need_no_torch_and_pass_on_no_whole_photograph(eyes, tmp_path):
    Image.open(eyes / "p04_left.jpg").resize((3000, 3000)).save(tmp_path / "large.png", compress_level=1)
    settings, assignment = (
        AuditSettings(ig_steps=1),
        Assignment(photograph_record("a", f"{tmp_path}/large.png", "a"), ""),
    )
    models = Models(
        {"grader": ModelBundle.read("starter-grader")}, [ModelBundle.read("starter-segmenter")], settings
    )
    stages = photograph_stages(Explaining(Masking(settings, models.specs, (), {})), models)
    request, aside = stages.prepare(assignment)
    (answer,) = stages.load("cpu")([request])
    megabytes = [len(pickle.dumps(each)) / 1e6 for each in (request, aside, answer)]
    assert megabytes[0] < 5.5 and megabytes[1] < 0.5 and megabytes[2] < 2.5  # The photograph has 27.

    task = pickle.dumps((stages.prepare, stages.score, assignment, answer))
    tables = subprocess.run(
        [sys.executable, "-c", CPU_TASKS], input=task, stdout=subprocess.PIPE, check=True
    ).stdout
    assert {b"predictions.parquet", b"scores.parquet", b"heatmaps.parquet"} <= set(tables.split())
