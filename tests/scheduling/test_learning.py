import pytest

from gpuqueue.model.units import GIB
from gpuqueue.model.usage_record import UsageRecord
from gpuqueue.scheduling.estimates import Evidence
from gpuqueue.scheduling.forecast import finish_time
from gpuqueue.scheduling.signatures import signature


def like(command):
    return signature(command, "/work", 1)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("python t.py --seed 1 --lr 1e-3", "python t.py --lr=0.5 --seed=2"),
        ("python t.py --learning_rate 1 --fold 0", "python t.py --learning_rate 2 --fold 4"),
        (
            "python t.py --output-dir a --save_path x -o 1",
            "python t.py --output-dir 'b c' --save_path y -o 2",
        ),
        ("python t.py optim.lr=0.1 +trainer.seed=1", "python t.py optim.lr=0.2 +trainer.seed=2"),
        ("python t.py > logs/1.log 2>&1", "python t.py 2>&1 | tee logs/2.log"),
        ("python t.py --cfg c/vit_lr0.1_seed1.yaml", "python t.py --cfg c/vit_lr3e-4_seed22.yaml"),
        (
            "python t.py SEED 1 OUTPUT_DIR a SOLVER.BASE_LR 1",
            "python t.py SEED 2 OUTPUT_DIR b SOLVER.BASE_LR 2",
        ),
        ("python t.py hydra.run.dir=a --master_port 1", "python t.py hydra.run.dir=b --master_port 2"),
        ("s=1; python t.py --seed 1", "s=2; python t.py --seed 2"),
        ("SEED=1 python t.py  # first", "SEED=2 python t.py  # second"),
        ("python t.py --model a \\\n  --seed 1", "python t.py --model a --seed 2"),
    ],
)
def test_seeds_rates_folds_and_outputs_do_not_change_memory(one, other):
    assert like(one) == like(other)


@pytest.mark.parametrize(
    "template",
    [
        "python t.py --model {}", "python t.py --batch-size={}", "python t.py {}", "python t.py --config c/{}.yaml",
        "python t.py --output_dim {}", "python t.py --out-channels {}", "python t.py --lr_size {}",
        "python t.py --whatever {}", "python t.py --seed 1 {}", "BS={} python t.py", "export BS={}; python t.py",
        "python {}.py", "python -m {}", "python t.py --experiment {}", "n={}; python t.py --net $n",
        "python t.py > log; python u.py {}", "python t.py --layers 1 {}", "python t.py --max-output-len {}",
    ],
)  # fmt: skip
def test_any_other_argument_does(template):
    assert like(template.format("16")) != like(template.format("64"))


def test_folder_and_width_do_too():
    assert len({signature("t.py", "/a", 1), signature("t.py", "/b", 1), signature("t.py", "/a", 2)}) == 3


def ran(command, gib, seconds=10.0, job=1, **more):
    return UsageRecord(like(command).arguments, job, int(gib * GIB), seconds, **more)


def estimate(command, *runs):
    return Evidence(runs).memory(like(command).arguments)


def test_an_estimate_is_the_largest_peak_plus_a_margin_and_names_its_runs():
    found = estimate("t --seed 9", ran("t --seed 1", 10, job=4), ran("t --seed 2", 9, job=5))
    assert (found.size, found.peak, found.jobs) == (11 * GIB, 10 * GIB, (4, 5))


def test_a_failed_run_raises_an_estimate_but_does_not_make_one():
    assert estimate("t", ran("t", 12, seconds=None)) is None
    assert estimate("t", ran("t", 12, seconds=None), ran("t", 5)).peak == 12 * GIB


def test_a_run_that_is_only_level_gets_a_wider_margin():
    found = estimate("t", ran("t", 8, seconds=None, running=True))
    assert (found.size, found.provisional) == (10 * GIB, True)


def test_an_argument_stops_mattering_once_three_values_gave_one_peak():
    runs = [ran(f"t --model a --dropout {value}", 5) for value in (0.1, 0.2, 0.3)]
    assert estimate("t --model a --dropout 0.4", *runs[:2]) is None
    assert estimate("t --model a --dropout 0.4", *runs).ignored == ("--dropout",)
    assert estimate("t --model b --dropout 0.4", *runs) is None
    assert estimate("t --model b --dropout 0.4", *runs, ran("t --model b --dropout 0.1", 9)).peak == 9 * GIB


def test_one_counterexample_makes_it_matter_again():
    runs = [ran(f"t --data {name}", gib) for name, gib in zip("abcd", (5, 5, 5, 9), strict=True)]
    assert estimate("t --data e", *runs) is None


def test_an_argument_that_holds_several_words_always_matters():
    runs = [ran(f"t --args '--bs 2 --n {n}'", 2) for n in (1, 2, 3)]
    assert estimate("t --args '--bs 14 --n 1'", *runs) is None


def test_a_size_is_never_trusted_beyond_the_largest_tried():
    runs = [ran(f"t --batch-size {size}", 2) for size in (1, 2, 4)]
    assert estimate("t --batch-size 3", *runs).peak == 2 * GIB
    assert estimate("t --batch-size 512", *runs) is None


def test_durations_are_not_carried_across_arguments():
    evidence = Evidence([ran(f"t --epochs {n}", 5, seconds=10.0 * n) for n in (1, 2, 3)])
    assert evidence.seconds(like("t --epochs 2").arguments) == pytest.approx(22)
    assert evidence.seconds(like("t --epochs 90").arguments) is None


@pytest.mark.parametrize(("queued", "end"), [(0, 108), (1, 112), (2, 118), (3, 122)])
def test_a_batch_ends_when_its_last_wave_does(queued, end):
    assert finish_time(100, [92, 98], queued, 10) == end
