"""`top`."""

from gpuqueue.model.flags import FlagParser


def top_flags(parser: FlagParser) -> None:
    pass
