"""The cards and the timeline."""

import os
import re
from itertools import pairwise

from playwright.sync_api import expect

from tests.api.page.parts import HOLD, button


def card(page, index):
    return page.get_by_role("article", name=f"GPU {index}", exact=True)


def test_a_card_shows_what_is_charged_what_is_free_and_whose_it_is(make_queue, visit):
    queue = make_queue("sim:3x24G")
    queue.add(f"{HOLD} 1G", name="small", gpu_mem="20G", gpu_pool=[0])
    queue.api("POST", "/v1/reservations", {"pid": os.getpid(), "gpu_pool": [1]})
    queue.api("POST", "/v1/gpus/pause", {"gpus": [2]})
    page, user = visit(queue), queue.job(1)["user"]
    expect(card(page, 0)).to_contain_text(f"20 GiB charged3.5 GiB free1 small{user}1 of 20 GiB")
    expect(card(page, 1)).to_contain_text(re.compile(f"GiB chargednone free2 reserved{user}"))
    expect(card(page, 2)).to_contain_text("takes no jobs")
    whole, unused = (card(page, 0).locator(part).bounding_box()["width"] for part in (".meter", ".unused"))
    assert round(24 * unused / whole) == 19


def test_neighbours_on_a_card_differ_in_colour(queue, visit):
    queue.add(*["sleep 300"] * 17, gpu_mem="4G", gpu_pool=[0], hold=True)
    queue.api("POST", "/v1/selection/release?select=1,9,17")
    page = visit(queue)
    for marks in (card(page, 0).locator(".legend i"), page.locator("#timeline .span")):
        expect(marks).to_have_count(3)
        assert (
            len({*marks.evaluate_all("all => all.map((each) => getComputedStyle(each).backgroundColor)")})
            == 3
        )


BOXES = "axis => [...axis.children].map((label) => label.getBoundingClientRect()).map((box) => [box.left, box.right])"
CUT = "spans => spans.filter((span) => span.textContent && span.scrollWidth > span.clientWidth).length"


def test_labels_neither_overlap_nor_are_cut_to_other_numbers(make_queue, visit):
    queue = make_queue("sim:4x24G")
    queue.add(*["true"] * 1233, hold=True)
    queue.add("sleep 300", name="a-long-name")
    page = visit(queue, viewport={"width": 1280, "height": 800})
    button(page, "5 min").click()
    span = page.locator("#timeline .span")
    # As the bar grows, there is first no room, and then room for the id alone.
    page.set_viewport_size({"width": 360, "height": 800})
    expect(span).to_have_text("")
    page.set_viewport_size({"width": 1280, "height": 800})
    for reach in ("2 days", "6 h", "1 h", "15 min", "5 min"):
        button(page, reach).click()
        for width in (360, 960, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            assert span.evaluate_all(CUT) == 0
            for axis in (page.locator("#timeline .axis"), card(page, 0).locator(".axis")):
                boxes = axis.evaluate(BOXES)
                assert boxes, (reach, width)
                assert all(left[1] < right[0] for left, right in pairwise(boxes)), (reach, width)
    expect(span).to_have_text("1234")
    assert span.evaluate_all(CUT) == 0
