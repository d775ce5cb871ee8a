"""`doctor --test-gpus`, through the stand-ins for the driver's own libraries."""

import getpass
import platform
from types import SimpleNamespace

import pytest

from gpuqueue.model.units import GIB
from tests.standins.rig import Card


def report(make_queue, rig, status):
    queue = make_queue(SimpleNamespace(env=rig.driver_env))
    text = queue.run("doctor", "--test-gpus", status=status).stdout
    assert queue.jobs() == []
    private = {getpass.getuser(), platform.node()} & set(text.split())
    assert (private, str(queue.home) in text) == (set(), False)
    return text


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_it_tries_the_idle_cards_and_leaves_the_others_alone(make_queue, make_rig, vendor):
    rig = make_rig([Card(reserved=GIB // 2), Card()], vendor)
    rig.outsider(1, GIB // 4)
    text = report(make_queue, rig, status=0)
    for fact in (
        "a reading takes",
        "lands on",
        "at 1024 MiB",
        "attributes",
        "100% busy",
        "was free",
        "is recognised",
    ):
        assert text.count(fact) == 1, text
    assert "not tried, because it is in use" in text


def test_it_finds_that_jobs_land_on_the_wrong_card(make_queue, rig):
    rig.mislead()
    assert "was given this GPU shows on GPU 1" in report(make_queue, rig, status=1)


def test_it_finds_a_sick_card_and_says_what_a_driver_cannot_tell(make_queue, make_rig):
    rig = make_rig([Card(traits=["sick"]), Card(slices=[10 * GIB])])
    rig.hide_pids()
    text = report(make_queue, rig, status=1)
    assert "CUDA error: code 719" in text
    assert "does not attribute memory" in text
    assert "gives no utilisation" in text


def test_it_does_not_pass_if_it_could_try_nothing(make_queue, make_rig):
    assert "no GPU was tried" in report(make_queue, make_rig(0), status=1)
