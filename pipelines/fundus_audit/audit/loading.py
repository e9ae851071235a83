"""Build a worker from bundles. The driver only passes these on, so it never pays for importing torch."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fundus_audit.audit.settings import AuditSettings, Circumstances
from fundus_models.bundle import ModelBundle

if TYPE_CHECKING:
    from fundus_audit.audit.auditor import Auditor


def load_auditor(
    graders: Mapping[str, ModelBundle],
    segmenters: Sequence[ModelBundle],
    cohort: Circumstances,
    settings: AuditSettings,
) -> "Auditor":
    from fundus_audit.audit.auditor import Auditor
    from fundus_audit.regions.predicted import MaskPredictor
    from fundus_models.grader import Grader
    from fundus_models.networks.inputs import best_device

    loaded = {name: Grader.load(bundle, best_device()) for name, bundle in graders.items()}
    return Auditor(loaded, MaskPredictor(segmenters), cohort, settings)
