"""A log that is read again from some time on has each byte once."""

from hypothesis import given
from hypothesis import strategies as st

from gpuqueue.backends.kubernetes.logs import Lines, LogFile

TEXTS = st.binary(max_size=50).map(lambda text: text.replace(b"\n", b"\r")) | st.just(
    b"2030-01-01T00:00:00Z in the text"
)


def stamp(tick):
    return f"2030-01-01T00:00:{tick // 3:02}.{tick % 3}00000000Z"


def feed(lines, data, size):
    return b"".join(lines.feed(data[start : start + size]) for start in range(0, len(data), size))


@given(st.lists(st.tuples(st.integers(0, 9), TEXTS)), st.integers(0, 600), st.integers(1, 80))
def test_a_log_that_breaks_off_anywhere_goes_on_without_a_gap_or_a_repeat(written, cut, size):
    stamped = [
        f"{stamp(tick)} ".encode() + text + b"\n" for tick, text in sorted(written, key=lambda each: each[0])
    ]
    first = Lines(("", 0))
    copied = feed(first, b"".join(stamped)[:cut], size)
    since = first.position[0][:19].encode()  # the API server passes on whole seconds
    copied += feed(Lines(first.position), b"".join(line for line in stamped if line >= since), size)
    assert copied == b"".join(line.partition(b" ")[2] for line in stamped)


def test_what_a_crash_left_beyond_the_record_is_written_over(tmp_path):
    LogFile(tmp_path).append(b"one\n", {"a": (stamp(1), 4)})
    with open(tmp_path / "log", "ab") as file:
        file.write(b"two\nthr")
    again = LogFile(tmp_path)
    assert again.positions == {"a": (stamp(1), 4)}
    again.append(b"two\n", {})
    assert (tmp_path / "log").read_bytes() == b"one\ntwo\n"
