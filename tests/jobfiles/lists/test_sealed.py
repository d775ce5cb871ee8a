"""Reading someone else's list evaluates nothing and looks at no file."""

import os

import pytest

from gpuqueue.jobfiles.lists import bash
from gpuqueue.jobfiles.reader import read_sealed
from gpuqueue.model.errors import InputError

THEIRS = "/theirs"


@pytest.fixture
def read(monkeypatch):
    touched = []

    def watch(name):
        real = getattr(os, name)

        def watched(path, *args, **options):
            if THEIRS in str(path):
                touched.append(path)
            return real(path, *args, **options)

        monkeypatch.setattr(os, name, watched)

    for name in ("stat", "lstat", "access", "scandir"):
        watch(name)
    monkeypatch.setattr(bash, "Calculator", lambda *args: pytest.fail("bash was asked"))
    yield lambda text: read_sealed(text, {"cwd": THEIRS}, {"HOME": THEIRS}).entries
    assert not touched


@pytest.mark.parametrize(
    ("text", "jobs"),
    [
        ("# a comment\npython a.py\nbash b.sh  # another", 2),
        ("python a.py \\\n  --lr 1\npython b.py $(date) *.txt", 2),
        ("source .venv/bin/activate\nconda activate x\npython a.py", 1),
        ("cd $HOME/x\nmkdir -p out\nLR=1\npython a.py $LR > out/a", 1),
        ("cd sub && python a.py\npython b.py", 2),
        ("for a in 1 2; do for b in x y; do python a.py $a $b; done; done", 4),
    ],
)
def test_what_can_be_read_as_it_stands_is(read, text, jobs):
    assert len(read(text)) == jobs


@pytest.mark.parametrize(
    "text",
    [
        "x=$(cat secret)\npython a.py $x",
        "for f in *.yaml; do python a.py $f; done",
        "for n in $(seq 3); do python a.py $n; done",
        "cd a && python a.py\ncd b && python b.py",
        "./train.py --lr 1",
        "#!/bin/bash\npython a.py",
    ],
)
def test_the_rest_is_refused_with_the_way_on(read, text):
    with pytest.raises(InputError, match="`gpuqueue add`"):
        read(text)
