"""Property tests try the same examples in every run, and write nothing into the clone."""

import sys
from pathlib import Path
from types import ModuleType

from hypothesis import configuration, given, settings
from hypothesis import strategies as st


def examples():
    seen = []

    @settings(max_examples=200)
    @given(st.integers())
    def collect(number):
        seen.append(number)

    collect()
    return seen


def test_the_examples_do_not_depend_on_the_run_or_on_what_is_imported(tmp_path, monkeypatch):
    before = examples()
    (source := tmp_path / "constants.py").write_text(f"NUMBERS = {list(range(70_000, 70_100))}")
    module = ModuleType("constants")
    module.__file__ = str(source)
    monkeypatch.setitem(sys.modules, "constants", module)
    assert examples() == before


def test_nothing_is_stored_in_the_clone():
    assert settings().database is None
    assert Path(__file__).parents[1] not in Path(configuration.storage_directory().path).parents
