"""What the page is told: the order of turns, and the commands' own words."""

import pytest

from tests.users.conftest import make_lab  # noqa: F401


@pytest.fixture
def queue(make_queue):
    return make_queue("sim:1x24G")


def in_turn(queue, query=""):
    found, cursor = [], 0
    while cursor is not None:
        page = queue.api("GET", f"/v1/page/rows?order=turn&limit=2&cursor={cursor}&{query}")
        found, cursor = found + [row["job"]["id"] for row in page["rows"]], page["next"]
    return found


def test_waiting_jobs_are_listed_in_the_order_in_which_they_then_start(queue):
    queue.api("POST", "/v1/gpus/pause")
    queue.add("true", hold=True)
    queue.add("true", begin="2h")
    queue.add("true a", "true b", "true a")
    queue.add("true a", "true b", priority=3, time=60)
    assert in_turn(queue) == [6, 7, 3, 4, 5, 2, 1]
    assert queue.api("POST", "/v1/jobs/5/front")["priority"] == 4
    assert queue.api("POST", "/v1/jobs/5/front")["priority"] == 4
    assert in_turn(queue, "search=true+b+%22e+b%22") == [7, 4]
    promised = in_turn(queue)[:5]
    queue.api("POST", "/v1/gpus/resume")
    queue.reaches(4, state="succeeded")
    assert (
        promised == [each["job"] for each in queue.api("GET", "/v1/attempts")["attempts"]] == [5, 6, 7, 3, 4]
    )
    assert queue.request("POST", "/v1/jobs/5/front").status == 409


def test_users_take_turns_in_the_list_too(make_lab):  # noqa: F811
    lab = make_lab(gpus="sim:1x24G")
    lab.ada.add("sleep 300", "true", "true", "true", priority=9)
    lab.ada.reaches(1, state="running")
    lab.bob.add("true", "true")
    assert in_turn(lab.cy) == [5, 2, 6, 3, 4]
    lab.keeper.api("POST", "/v1/jobs/4/front")
    assert in_turn(lab.cy)[0] == 4


def test_a_row_has_the_words_of_ls_and_the_last_line_of_wait(queue):
    queue.add("(echo first; echo broken; sleep 0.3; exit 3) > train.log 2>&1")
    queue.drain()
    [row] = queue.api("GET", "/v1/page/rows")["rows"]
    assert (row["state"], row["last_line"]) == ("failed (exit 3)", "broken")
    assert {row["state"], row["time"]} <= {cell.strip() for cell in queue.run("ls").stdout.split("  ")}
