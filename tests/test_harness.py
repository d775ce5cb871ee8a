from tests import harness


def test_a_port_is_not_given_out_again_before_its_user_has_bound_it(monkeypatch):
    first = harness.free_port()
    offered = iter([first, first, *harness.PORTS])
    monkeypatch.setattr("random.SystemRandom.choice", lambda *_: next(offered))
    assert harness.free_port() != first
