"""How well a grader's predictions agree with the labels."""

import numpy as np
import pandas as pd
from scipy import sparse

from fundus_audit.stats.bootstrap import Estimate, bootstrap
from fundus_models.training.cut_points import quadratic_kappa


def grading_agreement(predictions: pd.DataFrame, classes: int, seed: int = 0) -> dict[str, Estimate]:
    """Accuracy and quadratically weighted kappa of rows with `truth`, `predicted` and `patient`."""
    rows = predictions[predictions.predicted.notna() & (predictions.truth < classes)]
    if rows.empty:
        return {}
    cells = (rows.truth * classes + rows.predicted).to_numpy(int)
    terms = sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), cells)), (len(rows), classes**2))

    def figures(sums: np.ndarray) -> np.ndarray:
        confusion = sums.reshape(-1, classes, classes)
        return np.c_[np.trace(confusion, axis1=1, axis2=2) / sums.sum(axis=1), quadratic_kappa(confusion)]

    return dict(
        zip(("accuracy", "qwk"), bootstrap(terms, rows.patient.to_numpy(), figures, seed), strict=True)
    )
