"""Fixtures for the tests of job files."""

import pytest

pytest.register_assert_rewrite("tests.jobfiles.bench")

from tests.jobfiles.bench import Bench  # noqa: E402


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
