import numpy as np
import pytest

from fundus_audit.datasets.generated import generate_eye


@pytest.fixture(scope="session")
def eye():
    """uint8 (400, 400, 3): a retina of radius 192 about (200, 200)."""
    return generate_eye(np.random.default_rng(0), 2, 400).pixels
