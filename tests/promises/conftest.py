import shutil

import pytest

from tests.harness import require
from tests.promises.installation import ROOT, Installation, build_wheel, export, has_commit
from tests.promises.interface import RELEASES


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("wheels"))
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def new_wheel(wheels):
    return build_wheel(ROOT, wheels / "new")


@pytest.fixture(scope="session", params=sorted(path.stem for path in RELEASES.glob("*.json")))
def released_wheel(request, wheels):
    commit = request.param
    require(has_commit(commit), f"git, and a clone that has commit {commit}")
    return build_wheel(export(commit, wheels / f"{commit}-source"), wheels / commit)


@pytest.fixture
def installation(released_wheel, tmp_path, cleanup):
    """The release, installed. The harness runs its command."""
    return cleanup.enter_context(Installation(tmp_path / "venv", released_wheel).in_use())
