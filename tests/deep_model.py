"""The mark of the tests that run the `deep` profile's real model."""

import pytest

from tracker.deep.model import is_model_ready

needs_model = pytest.mark.skipif(not is_model_ready(), reason="needs `python3 run.py model`")
