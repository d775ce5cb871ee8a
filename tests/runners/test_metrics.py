"""The metrics that are found in a job's output."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuqueue.runners.supervision.metrics import MOST_METRICS, update
from gpuqueue.runners.supervision.results import read_metrics_file


def metrics(text):
    found = {}
    update(found, text.encode())
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch=3 val_loss=0.25, acc = -1.5e-3", {"epoch": 3, "val_loss": 0.25, "acc": -0.0015}),
        ("loss: .5 | acc: 91.5% | f1:0.7.", {"loss": 0.5, "acc": 91.5, "f1": 0.7}),
        ("Train Loss: 0.1 Val Loss: 0.2 best acc=3", {"train_loss": 0.1, "val_loss": 0.2, "best_acc": 3}),
        ("final val_loss=0.3, val val_acc=1", {"val_loss": 0.3, "val_acc": 1}),
        ('{"val": {"loss": 1, "top 5": 2}, "n": 3, "ok": true}', {"val.loss": 1, "val.top 5": 2, "n": 3}),
        (
            "Results: {'a': '0.5', 'b': tensor(0.25, device='cuda:0'), 'c': np.float64(2.0)}",
            {"a": 0.5, "b": 0.25, "c": 2},
        ),
        ("loss=1\r\nloss=2\rloss=3", {"loss": 3}),
        ("top1: 70\ntop5: 90\nacc@1: 7\n", {"top1": 70, "top5": 90, "acc@1": 7}),
        ("\x1b[32mloss\x1b[0m=\x1b[1m0.5\x1b[0m", {"loss": 0.5}),
        ("准确率: 0.9", {"准确率": 0.9}),
        ("Epoch 2: 100%|██| 16/16 [00:01<00:00, 9.5it/s, val/acc=0.51]", {"val/acc": 0.51}),
        (
            "7/7 ━━━━ 0s 4ms/step - accuracy: 0.6471 - val_loss: 0.5332",
            {"accuracy": 0.6471, "val_loss": 0.5332},
        ),
        (
            "│   test_loss   │   1.39   │\n       test_acc            0.5\n",
            {"test_loss": 1.39, "test_acc": 0.5},
        ),
    ],
)
def test_each_spelling_is_read(text, expected):
    assert metrics(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Using cuda:0 at http://localhost:8080 and host:10.0.0.1",
        "train.py:12: UserWarning: set `num_workers=8`",
        "date: 2030-01-31 time: 12:30:01 version: 1.2.3 runtime = 0:00:02.5",
        "Validation: 100%|██| took: 12ms correct: 9900/10000 params: 1,234,567",
        "running with --lr=0.1, info: information",
        'Traceback (most recent call last):\n  File "x.py", line 3\n    f(dim=1)\nKeyError: 3\n',
    ],
)
def test_what_only_looks_like_a_metric_is_left_out(text):
    assert metrics(text) == {}


def test_a_run_that_diverged_does_not_keep_its_last_good_value():
    assert math.isnan(metrics("loss=0.5\nloss=nan\n")["loss"])


def test_a_metric_is_found_behind_megabytes_of_other_lines():
    noise = "".join(f"step {n}: loss={n}.5\nsaving a checkpoint\n" for n in range(100_000))
    assert metrics(f"val_loss=0.25\n{noise}") == {"val_loss": 0.25, "loss": 99_999.5}


def test_the_names_that_were_printed_last_are_kept():
    found = metrics(" ".join(f"m{n}=1" for n in range(1000)))
    assert list(found) == [f"m{n}" for n in range(1000 - MOST_METRICS, 1000)]


@given(st.lists(st.tuples(st.sampled_from(["loss", "val_loss", "acc"]), st.floats(allow_nan=False))))
def test_the_last_value_wins(pairs):
    assert metrics("".join(f"{name}={value!r}\n" for name, value in pairs)) == dict(pairs)


def test_numbers_that_a_metrics_file_has_as_text_are_metrics_too(tmp_path):
    (tmp_path / "metrics.json").write_text('{"loss": "0.31", "net": "mlp", "run": "20300131_2200", "n": 2}')
    assert read_metrics_file(tmp_path / "metrics.json") == {"loss": 0.31, "n": 2}
