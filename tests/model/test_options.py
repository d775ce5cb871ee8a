import time

import pytest

from gpuqueue.model.errors import InputError
from gpuqueue.model.options import OPTIONS, overlay, parse_options
from gpuqueue.model.request import Request
from gpuqueue.model.selection import format_ids, parse_selection
from gpuqueue.model.units import GIB, format_duration, format_size, parse_duration, parse_moment, parse_size


@pytest.mark.parametrize("text", ["8G", "8GiB", "8gb", "8192M", " 8 g ", "8Gi", "8.0G", 8 * GIB])
def test_sizes_are_binary_in_any_usual_spelling(text):
    assert parse_size(text) == 8 * GIB


@pytest.mark.parametrize(
    "text", ["8", "", "G", "-1G", "0G", "8X", "1,5G", "9" * 400 + "G", True, float("nan")]
)
def test_a_size_without_a_unit_or_a_sense_is_refused(text):
    with pytest.raises(InputError, match="such as 8G"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("01:30:00", 5400), ("2d", 172800), ("1-00:00:01", 86401),
     ("5 min", 300), ("2H", 7200), (0.5, 0.5)],
)  # fmt: skip
def test_times_are_read_in_any_usual_spelling(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["90", "1:30", "1h30", "soon", "0s", "-5m", "500ms", "99999999d", float("inf")]
)
def test_an_ambiguous_or_senseless_time_is_refused(text):
    with pytest.raises(InputError, match="such as 90s"):
        parse_duration(text)


def test_a_moment_is_a_delay_the_next_time_of_day_or_a_date():
    now = time.time()
    assert now + 7200 <= parse_moment("2h") <= time.time() + 7200
    assert now < parse_moment("22:00") <= time.time() + 25 * 3600
    assert time.strftime("%H:%M", time.localtime(parse_moment("22:00"))) == "22:00"
    assert parse_moment("2030-01-01T00:00:00Z") == 1893456000
    with pytest.raises(InputError, match="not a moment"):
        parse_moment("25:00")


def test_sizes_and_times_are_written_briefly():
    assert [format_size(n) for n in (0, 1536, 8 * GIB)] == ["0 B", "1.5 KiB", "8 GiB"]
    assert [format_duration(n) for n in (0.25, 59, 3600, 5400, 90000)] == [
        "0.2s",
        "59s",
        "1h",
        "1h30m",
        "1d01h",
    ]


def test_parsing_an_option_twice_changes_nothing():
    typed = {"gpus": "2", "gpu_mem": "12.5 %", "gpu_pool": "0, 2", "time": "1h", "env": ["A=b=c"], "begin": "1h",
             "max_used_ratio": ".00001", "mem": "1G", "priority": "-3"}  # fmt: skip
    parsed = parse_options(typed)
    assert parse_options(parsed) == parsed
    assert (parsed["gpu_mem"], parsed["gpu_pool"], parsed["env"]) == ("12.5%", ["0", "2"], {"A": "b=c"})


def test_every_field_of_a_request_is_an_option_bar_what_marks_a_reservation_or_a_service():
    assert vars(Request()).keys() - OPTIONS.keys() == {"idle", "service"}


def test_a_later_share_replaces_an_earlier_one_of_the_other_kind():
    assert overlay({"gpu_mem": "auto", "gpus": 2}, {"per_gpu": 2}) == {"gpus": 2, "per_gpu": 2}
    with pytest.raises(InputError, match="one of them"):
        parse_options({"gpu_mem": "8G", "per_gpu": 2})


def test_a_selection_holds_ids_ranges_and_batches():
    assert parse_selection(["7", "8,9", "7-12", "@3", "@my sweep"]).words == [
        "7",
        "8",
        "9",
        "7-12",
        "@3",
        "@my sweep",
    ]
    assert format_ids([7, 1, 2, 3]) == "1-3, 7"


@pytest.mark.parametrize("word", ["", "@", "x", "12-7", "-3", "1" * 30, "\N{SUPERSCRIPT TWO}"])
def test_a_word_that_is_no_selection_is_refused(word):
    with pytest.raises(InputError, match="names no jobs"):
        parse_selection([word])
