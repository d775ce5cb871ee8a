"""What a reading says of both vendors' cards."""

from gpuqueue.model.gpu import GpuProcess
from gpuqueue.model.units import GIB, MIB
from tests.standins.rig import Card


def test_cards_come_in_the_order_that_jobs_see(vendor, make_rig, make_reader):
    rig = make_rig(vendor, [Card(name="Small one", memory=8 * GIB), Card(name="Large one", memory=80 * GIB)])
    reading = make_reader(vendor).read()
    assert [(gpu.index, gpu.selector, gpu.uuid, gpu.name, gpu.memory_total) for gpu in reading.gpus] == [
        (0, "0", rig.uuids[0], "Small one", 8 * GIB),
        (1, "1", rig.uuids[1], "Large one", 80 * GIB),
    ]
    assert {(gpu.vendor, gpu.fault, gpu.shareable) for gpu in reading.gpus} == {(vendor, None, True)}
    assert reading.source == {"nvidia": "NVML, driver 570.00", "amd": "AMD SMI 26.0.2"}[vendor]
    assert (reading.fault, reading.transient, reading.mps) == (None, False, False)


def test_used_memory_counts_the_reserve_the_processes_and_what_lingers(vendor, make_rig, make_reader):
    rig = make_rig(vendor, [Card(), Card(reserved=400 * MIB)])
    each_busy = 10 if vendor == "nvidia" else None
    expected = {GpuProcess(rig.outsider(1, size).pid, size, each_busy) for size in (2 * GIB, 5 * GIB)}
    rig.linger(1, GIB)
    idle, busy = make_reader().gpus()
    assert (idle.memory_used, idle.utilization, idle.processes) == (0, 0, ())
    assert (busy.memory_used, busy.utilization, set(busy.processes)) == (8 * GIB + 400 * MIB, 20, expected)


def test_memory_is_gone_from_the_first_reading_after_its_holder_is_killed(vendor, make_rig, make_reader):
    rig, reader = make_rig(vendor), make_reader()
    outsider = rig.outsider(0, GIB)
    assert reader.gpus()[0].memory_used == GIB
    outsider.leave()
    assert reader.gpus()[0].memory_used == 0


def test_pids_of_another_namespace_are_passed_on_as_they_are(vendor, make_rig, make_reader):
    rig = make_rig(vendor)
    outsider = rig.outsider(0, GIB)
    rig.hide_pids(True)
    [process] = make_reader().gpus()[0].processes
    assert process.pid != outsider.pid
    assert process.memory == GIB


def test_processes_that_cannot_be_listed_are_unknown_rather_than_none(vendor, make_rig, make_reader):
    make_rig(vendor, [Card(traits=["no-processes"])]).outsider(0, GIB)
    [gpu] = make_reader().gpus()
    assert (gpu.processes, gpu.memory_used, gpu.fault) == (None, GIB, None)


def test_topology_is_read(vendor, make_rig, make_reader):
    near, far = {"numa_node": 0, "cores": [0, 1]}, {"numa_node": 1, "cores": [2, 63]}
    rig = make_rig(vendor, [Card(links=[1, 2], **near), Card(**near), Card(**far), Card()])
    assert [(gpu.numa_node, gpu.cores, gpu.links) for gpu in make_reader().gpus()] == [
        (0, (0, 1), (rig.uuids[1], rig.uuids[2])),
        (0, (0, 1), (rig.uuids[0],)),
        (1, (2, 63), (rig.uuids[0],)),
        (None, (), ()),
    ]


def test_a_lost_card_keeps_its_identity_and_comes_back(vendor, make_rig, make_reader):
    rig, reader = make_rig(vendor, 3), make_reader()
    before = reader.gpus()
    rig.lose(1)
    for _ in ("the process that saw it go", "one that never saw it"):
        first, lost, last = reader.gpus()
        assert (lost.index, lost.uuid, lost.name) == (1, before[1].uuid, before[1].name)
        assert (lost.memory_total, lost.memory_used, lost.processes) == (24 * GIB, None, None)
        assert "cannot reach" in lost.fault
        assert (first.fault, last.fault, last.index, last.uuid) == (None, None, 2, before[2].uuid)
    rig.restore(1)
    assert reader.gpus() == before


def test_a_card_that_never_answered_has_a_placeholder(vendor, make_rig, make_reader):
    rig, reader = make_rig(vendor, 3), make_reader()
    rig.lose(1)
    assert [(gpu.uuid, bool(gpu.fault)) for gpu in reader.gpus()] == [
        (rig.uuids[0], False),
        ("unknown-1", True),
        (rig.uuids[2], False),
    ]
    rig.restore(1)
    assert [gpu.uuid for gpu in reader.gpus()] == rig.uuids


def test_renumbered_cards_keep_their_uuids(vendor, make_rig, make_reader):
    rig, reader = make_rig(vendor, [Card(name="A"), Card(name="B"), Card(name="C")]), make_reader()
    uuid = {gpu.name: gpu.uuid for gpu in reader.gpus()}
    rig.renumber([2, 0, 1])
    reader.read()  # AMD SMI's handles are void, which this reading finds out
    assert [(gpu.selector, gpu.name, gpu.uuid) for gpu in reader.gpus()] == [
        (str(index), name, uuid[name]) for index, name in enumerate("CAB")
    ]
