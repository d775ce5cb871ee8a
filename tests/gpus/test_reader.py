"""The probe keeps its caller safe from the driver."""

import asyncio
import os
import subprocess
import sys
from asyncio.subprocess import Process
from pathlib import Path

import psutil

from gpuqueue.gpus import reader as reader_module
from gpuqueue.model.units import GIB
from tests.harness import until

SHORT = 0.3

HUNG_PARENT = """
import asyncio, pathlib, sys
from gpuqueue.gpus.reader import DriverReader
asyncio.run(DriverReader("nvidia", pathlib.Path(sys.argv[1]), 600).read())
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def libraries_of(process):
    return Path(f"/proc/{process.pid}/maps").read_text()


def test_none_needs_no_child(make_reader):
    reader = make_reader("none")
    reading = reader.read()
    assert (reading.gpus, reading.transient, reader.children()) == ((), False, [])
    assert "turned off" in reading.fault


def test_one_small_child_serves_every_reading_until_the_probe_is_closed(make_rig, make_reader):
    make_rig()
    reader = make_reader()
    reader.gpus()
    [child] = reader.children()
    reader.gpus()
    assert reader.children() == [child]
    assert "_asyncio" not in libraries_of(child)
    assert "pydantic" not in libraries_of(child)
    reader.loop.run_until_complete(reader.driver.close())
    assert not child.is_running()
    assert reader.read().transient
    assert reader.children() == []


def test_with_no_driver_each_cause_is_given_and_one_child_keeps_trying(
    make_rig, make_reader, monkeypatch, tmp_path
):
    make_rig()
    for name in ("libnvidia-ml.so.1", "libamd_smi.so"):
        (tmp_path / name).touch()  # the loader stops at an empty file, even where a real one is installed
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    reader = make_reader()
    reading = reader.read()
    assert reading.fault == (
        "No NVIDIA driver is installed (libnvidia-ml.so.1 was not found); AMD SMI is not installed; "
        "the kernel shows no AMD or Hygon GPU."
    )
    assert not reading.transient
    [child] = reader.children()
    assert reader.read() == reading
    assert reader.children() == [child]


def test_a_driver_that_keeps_failing_gets_a_fresh_process_now_and_then(make_rig, make_reader, monkeypatch):
    make_rig().refuse_to_start(18)
    reader = make_reader()
    reader.read()
    [first] = reader.children()
    monkeypatch.setattr(reader_module, "_RENEWAL", 0)
    assert "reboot" in reader.read().fault
    assert until(lambda: is_gone(first))


def test_a_hung_driver_is_a_passing_fault_and_its_caller_is_killed(vendor, make_rig, make_reader):
    rig, reader = make_rig(vendor), make_reader(timeout=SHORT)
    until(lambda: reader.read().gpus)
    child = until(reader.children)[-1]
    rig.hang(True)
    reading = reader.read()
    assert (reading.gpus, reading.transient) == ((), True)
    assert "did not answer" in reading.fault
    assert until(lambda: is_gone(child))
    rig.hang(False)
    assert len(until(lambda: reader.read().gpus)) == 2


def test_a_crashing_driver_is_a_passing_fault(vendor, make_rig, make_reader):
    rig, reader = make_rig(vendor), make_reader()
    before = reader.gpus()
    rig.crash(True)
    reading = reader.read()
    assert (reading.gpus, reading.transient) == ((), True)
    assert "crashed" in reading.fault
    rig.crash(False)
    assert reader.gpus() == before


def test_a_child_killed_while_idle_is_replaced_within_the_same_read(make_rig, make_reader):
    make_rig()
    reader = make_reader()
    before = reader.gpus()
    [child] = reader.children()
    child.kill()
    until(lambda: is_gone(child))
    assert reader.gpus() == before


def test_children_that_cannot_be_killed_do_not_pile_up(make_rig, make_reader, monkeypatch):
    rig, reader = make_rig(), make_reader(timeout=0.1)
    rig.hang(True)
    with monkeypatch.context() as patch:
        patch.setattr(Process, "kill", lambda _: None)  # as for a process stuck in the kernel
        until(lambda: "killed" in reader.read().fault)
        assert reader.read().transient
        assert len(reader.children()) == 2
    rig.hang(False)
    assert until(lambda: reader.read().gpus)


def test_a_driver_slower_to_start_than_the_timeout_is_read_in_the_end(
    make_rig, make_reader, monkeypatch, tmp_path
):
    make_rig()
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(0.3)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    reader = make_reader(timeout=0.2)
    assert reader.read().transient
    assert until(lambda: reader.read().gpus)


def test_the_answer_to_a_cancelled_read_is_not_passed_off_as_fresh(make_rig, make_reader):
    rig, reader = make_rig(), make_reader()
    reader.gpus()
    [child] = reader.children()
    child.suspend()
    writes = child.io_counters().write_count

    async def abandon():
        task = asyncio.create_task(reader.driver.read())
        for _ in range(10):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    reader.loop.run_until_complete(abandon())
    child.resume()
    until(lambda: child.io_counters().write_count > writes)
    rig.linger(0, GIB)
    assert reader.gpus()[0].memory_used == GIB


def test_reads_at_the_same_time_share_one_child(make_rig, make_reader):
    make_rig()
    reader = make_reader()

    async def many():
        return await asyncio.gather(*(reader.driver.read() for _ in range(8)))

    assert [len(reading.gpus) for reading in reader.loop.run_until_complete(many())] == [2] * 8
    assert len(reader.children()) == 1


def test_a_child_hung_in_the_driver_dies_with_its_parent(make_rig, tmp_path):
    make_rig().hang(True)
    with subprocess.Popen([sys.executable, "-c", HUNG_PARENT, tmp_path]) as parent:
        try:
            [child] = until(psutil.Process(parent.pid).children)
            until(lambda: "libnvidia-ml" in libraries_of(child))
        finally:
            parent.kill()
    assert until(lambda: is_gone(child))


def test_the_child_imports_nothing_from_the_working_folder(make_rig, make_reader, monkeypatch, tmp_path):
    make_rig()
    for name in ("json", "pynvml", "gpuqueue"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f".{os.pathsep}")
    assert len(make_reader().gpus()) == 2


def test_what_a_binding_prints_goes_nowhere(make_rig, make_reader, capfd):
    make_rig("amd")
    assert len(make_reader().gpus()) == 2
    assert capfd.readouterr() == ("", "")


def test_a_child_that_cannot_be_started_is_a_passing_fault(make_reader, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "removed-python"))
    reading = make_reader().read()
    assert reading.transient
    assert "removed-python" in reading.fault
