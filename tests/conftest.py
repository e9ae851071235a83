import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder holding idrid/ and reader-study/."""
    folder = os.environ.get("FUNDUS_AUDIT_TEST_DATA")
    if not folder:
        pytest.skip("set FUNDUS_AUDIT_TEST_DATA to the folder holding idrid/ and reader-study/")
    return Path(folder).resolve()
