"""`top`: what each key does, and the loop that draws."""

import sys
from argparse import Namespace
from contextlib import closing

from gpuqueue.cli.terminal import connect
from gpuqueue.cli.top.feed import Feed
from gpuqueue.cli.top.frame import View, draw
from gpuqueue.cli.top.picture import Picture, take_picture
from gpuqueue.cli.top.screen import Screen
from gpuqueue.model.flags import FlagParser
from gpuqueue.model.text import columns, is_terminal

_ROWS_OFF_A_TERMINAL = 50


def top_flags(parser: FlagParser) -> None:
    parser.epilog = (
        "Keys: up and down (or k and j) choose a job, Enter opens its log, c cancels it, r retries it, "
        "and q goes back or quits. Off a terminal it prints one frame."
    )


def top(args: Namespace) -> None:
    daemon = connect()
    if not (is_terminal(sys.stdout) and sys.stdin.isatty()):
        picture = take_picture(daemon, daemon.get("/v1/gpus"), _ROWS_OFF_A_TERMINAL)
        print(*draw(picture, None, columns(sys.stdout) or 120, None), sep="\n")
        return
    view, cards = View(), daemon.get("/v1/gpus")
    # Whoever stops the daemon does not want an open `top` to start it again.
    with (
        Screen() as screen,
        closing(Feed(daemon.twin(start=False), cards, screen.size[1], screen.wake)) as feed,
    ):
        while True:
            picture = feed.latest()
            view.follow(picture)
            width, height = screen.size
            screen.show(draw(picture, view, width, height))
            for key in screen.read_keys():
                if not _press(key, view, picture, feed, height):
                    return
            feed.want(screen.size[1], view.row, view.reading)


def _press(key: str, view: View, picture: Picture, feed: Feed, height: int) -> bool:
    """False to quit."""
    asked, view.cancelling = view.cancelling, None
    feed.forget_outcome()
    page = max(1, height - 3)
    steps = {"up": -1, "k": -1, "down": 1, "j": 1, "page up": -page, "page down": page, " ": page}
    steps |= {"home": -sys.maxsize, "g": -sys.maxsize, "end": sys.maxsize, "G": sys.maxsize}
    job = view.reading or view.chosen
    if asked:
        if key in ("y", "Y"):
            feed.act("cancel", asked)
    elif key in ("q", "escape", "left") and view.reading:
        view.reading = None
    elif key == "q":
        return False
    elif key in steps:
        view.move(picture, steps[key])
    elif key in ("enter", "l", "right"):
        view.reading, view.scroll = job, 0
    elif key == "c":
        view.cancelling = job
    elif key == "r" and job:
        feed.act("retry", job)
    return True
