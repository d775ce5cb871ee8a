import re
import sys

import pytest

from gpuqueue.runners.diagnosis import ExitRecord, diagnose, redirects
from tests.harness import until


def test_output_is_stored_as_it_came(queue):
    odd = b"\xff\xfe\x00 10%\r20%\r\x1b[31mred" + b"x" * 3_000_000
    (queue.work / "odd").write_bytes(odd)
    queue.add("echo out; echo err > /dev/stderr; cat odd")
    queue.drain()
    assert queue.run("logs", 1, text=False).stdout == b"out\nerr\n" + odd


def test_last_lines_and_ranges(queue):
    queue.add("seq 300000")
    queue.drain()
    assert queue.run("logs", 1, "-n", 2).stdout == "299999\n300000\n"
    assert queue.run("logs", 1, "-n", 0).stdout == ""
    assert queue.run("logs", 1, "-n", 299999).stdout.startswith("2\n3\n")
    assert queue.run("logs", 1, "-n", 999999).stdout.startswith("1\n2\n")

    def part(span):
        reply = queue.request("GET", "/v1/jobs/1/log", headers={"Range": f"bytes={span}"})
        return reply.status, reply.content

    assert [part("2-5"), part("-7"), part("1988888-")] == [
        (206, b"2\n3\n"),
        (206, b"300000\n"),
        (206, b"300000\n"),
    ]
    assert part("99999999-")[0] == 416


def test_the_last_bytes_of_an_empty_log_are_no_error(queue):
    queue.add("true")
    queue.drain()
    reply = queue.request("GET", "/v1/jobs/1/log", headers={"Range": "bytes=-100"})
    assert (reply.status, reply.content) == (200, b"")


@pytest.mark.parametrize("frame", ["\r{:>80}", "\n\r{:>80}\x1b[A"], ids=["one bar", "a bar inside another"])
def test_a_screen_keeps_the_lines_between_long_progress_bars(queue, frame):
    bar = "".join(map(frame.format, range(30_000)))
    (queue.work / "out").write_text("".join(f"epoch {n}\n{bar}\n\n" for n in range(3)))
    queue.add("cat out", "seq 100000")
    queue.drain()
    bars, flood = (queue.request("GET", f"/v1/jobs/{job}/log?screen=true") for job in (1, 2))
    assert re.findall(rb"epoch \d|29999", bars.content) == [
        word for n in range(3) for word in (b"epoch %d" % n, b"29999")
    ]
    assert (bars.headers["gpuqueue-skipped"], flood.headers["gpuqueue-skipped"]) == ("false", "true")
    assert flood.content == queue.log(2).encode()[-256 * 1024 :]


def test_a_cap_keeps_the_start_and_the_end_and_marks_the_cut(make_queue):
    queue = make_queue(config='log_cap = "64K"')
    queue.add("seq 300000", "seq 10000")
    queue.drain()
    whole = "".join(f"{n}\n" for n in range(1, 300001))
    head, cut, tail = re.split(r"\n\[gpuqueue: ([\d,]+) bytes of output were cut here\]\n", queue.log(1))
    assert whole.startswith(head)
    assert whole.endswith(tail)
    assert len(head) + int(cut.replace(",", "")) + len(tail) == len(whole)
    assert len(head) == 32768 <= 2 * len(tail)
    assert sum(file.stat().st_size for file in queue.home.glob("jobs/1/1/log*")) <= 65536
    assert queue.log(2) == whole[: whole.index("10001\n")]


def test_following_starts_before_the_job_and_rides_out_a_restart(queue):
    [job] = queue.add(f"echo one; {queue.gate()}; echo two", hold=True)
    with queue.spawn("logs", "-f", job) as follower:
        assert "once it starts" in follower.stderr.readline()
        queue.run("release", job)
        assert follower.stdout.readline() == "one\n"
        queue.kill_daemon()
        queue.open()
        assert (follower.stdout.read(), follower.wait()) == ("two\n", 0)


def test_following_goes_on_into_a_retry_and_ends_with_a_cancel(queue):
    [job] = queue.add(f"echo try $GPUQUEUE_ATTEMPT; {queue.gate()}; [ $GPUQUEUE_ATTEMPT = 2 ]", retries=1)
    with queue.spawn("logs", "-f", job) as follower:
        assert follower.stdout.readline() == "try 1\n"
        queue.open()
        assert follower.stdout.read() == "try 2\n"
    assert queue.run("logs", job, "--attempt", 1).stdout == "try 1\n"
    assert "no attempt 3" in queue.run("logs", job, "--attempt", 3, status=2).stderr
    [held] = queue.add("true", hold=True)
    with queue.spawn("logs", "-f", held) as follower:
        follower.stderr.readline()
        queue.run("cancel", held)
        assert until(lambda: follower.poll() is not None)
        assert follower.returncode == 0


def test_a_closed_pipe_is_no_error(queue):
    queue.add(f"{sys.executable} -c 'print(\"x\" * 5000000)'")
    queue.drain()
    with queue.spawn("logs", 1) as reader:
        reader.stdout.read(1)
        reader.stdout.close()
        assert reader.stderr.read() == ""


def reason(output, status=1, on_gpu=True):
    return diagnose(ExitRecord(0, status), output.encode(), on_gpu=on_gpu).reason.value


@pytest.mark.parametrize(
    "output",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: HIP out of memory. Tried to allocate 20.00 MiB",
        "ResourceExhaustedError: OOM when allocating tensor with shape[64,512]",
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes.",
        "cudaMalloc failed: out of memory",
        "error at main.cu:31 code=2(cudaErrorMemoryAllocation)",
        "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY",
        "ValueError: Free memory on device (3.1/23.5 GiB) on startup is less than desired GPU memory utilization",
        "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
        "(16.00 GiB KV cache is needed, which is larger than the available KV cache memory (4.2 GiB)",
        "AssertionError: Error in memory profiling. Initial free memory 20 GiB, current free memory 21 GiB",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "NCCL WARN Failed to CUDA calloc 10485760 bytes",
        "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cusolver error: CUSOLVER_STATUS_ALLOC_FAILED",
        "vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
        "Queue aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES",
        "CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_running_out_of_gpu_memory_is_recognised_but_only_after_a_failure(output):
    assert reason(f"epoch 1\n{output}\nmore\n") == reason(output, status=-6) == "oom"
    assert reason(output, status=0) == reason(output, on_gpu=False) == "exit"


@pytest.mark.parametrize(
    "output", ["MemoryError", "java.lang.OutOfMemoryError", "RESOURCE_EXHAUSTED: quota exceeded"]
)
def test_other_shortages_are_not_taken_for_it(output):
    assert reason(output) == "exit"


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("KeyError: 'loss'", "exit"),
        ("[rank0]: KeyError: 'num_workers'", "exit"),
        ("ValueError: cannot preprocess this", "exit"),
        ("StopIteration", "exit"),
        ("12:00:01 ERROR \x1b[31mKeyError\x1b[0m: 'loss'", "exit"),
        ("".join(f"step {n}/500\n" for n in range(30)) + "Segmentation fault", "exit"),
        ("Exception in thread Thread-1 (_pin_memory_loop):\nFileNotFoundError: [Errno 2]", "oom"),
        ("Error in atexit._run_exitfuncs:\nValueError: closed file", "oom"),
        ("OSError: [Errno 16] Device or resource busy: '.nfs000'", "oom"),
        ("RuntimeError: Training stopped", "oom"),
        (
            "ValueError: no such split\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
            "exit",
        ),
        ("KeyError: 'loss'\nRuntimeError: CUDA out of memory", "oom"),
        ("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", "oom"),
        ("subprocess.CalledProcessError: Command 'train' returned non-zero exit status 1.", "oom"),
        ("[rank1]: RuntimeError: Connection closed by peer", "oom"),
        ("RuntimeError: Engine core initialization failed. See root cause above.", "oom"),
        ("During handling of the above exception, another exception occurred:\nKeyError: 'loss'", "oom"),
        (
            "Exception ignored in: <function tqdm.__del__>\nAttributeError: 'NoneType' has no attribute 'x'",
            "oom",
        ),
    ],
)
def test_it_is_the_cause_only_if_no_other_error_follows(later, expected):
    assert (
        reason(f"RuntimeError: CUDA out of memory.\nepoch 2\nTraceback (most recent call last):\n{later}\n")
        == expected
    )


def test_a_message_that_was_only_printed_gives_way_to_any_unrelated_error():
    said = "CUDA out of memory, so the batch is halved\n"
    assert reason(f"{said}[rank1]: RuntimeError: Expected all tensors to be on cuda:0") == "exit"
    assert reason(f"{said}torch.distributed.DistBackendError: NCCL error") == "oom"


def test_tensorflows_warning_is_no_failure():
    warning = "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2GiB."
    assert reason(f"{warning} The caller indicates that this is not a failure, but") == "exit"
    assert reason(warning) == "oom"


def test_redirected_output_is_found():
    command = 'cd runs && python t.py > "my log".$GPUQUEUE_JOB_ID 2>> ~/err 2>&1'
    found = redirects(command, "/w", {"GPUQUEUE_JOB_ID": "7", "HOME": "/h"})
    assert found == [("/w/runs/my log.7", False), ("/h/err", True)]
