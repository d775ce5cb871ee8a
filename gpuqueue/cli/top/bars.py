"""A line for each GPU, with its memory as a bar."""

from collections.abc import Mapping
from itertools import cycle

from gpuqueue.cli.top.picture import Picture
from gpuqueue.client import wording
from gpuqueue.client.wording import Answer
from gpuqueue.model.text import safe, shorten, width_of

# Pieces of text, each with its colour.
Spans = list[tuple[str, int | None]]

_JOB_COLOURS = (36, 32, 35, 34)
_JOB_MARKS = "█▓"  # so that neighbours differ without colour too
_OUTSIDER, _FREE = "▒", "·"
_DIM, _RED, _YELLOW = 2, 31, 33


def card_lines(picture: Picture, width: int) -> list[Spans]:
    gpus = picture.cards["gpus"]
    if not gpus:
        return [[(safe(f"No GPU was found: {picture.cards['detail'] or 'none is configured.'}"), _DIM)]]
    # Where there is no room for names, the top line still says if they are simulated.
    names = [shorten(safe(wording.gpu_name(gpu)), 24) + " " if width >= 100 else "" for gpu in gpus]
    named, digits = max(map(width_of, names)), len(str(gpus[-1]["index"]))
    lines = []
    for gpu, name in zip(gpus, names, strict=True):
        line: Spans = [(f"{gpu['index']:>{digits}} {name}{' ' * (named - width_of(name))}", None)]
        if gpu["state"] == "unavailable" or not gpu["memory_total"]:
            line.append((safe(f"unavailable: {gpu['detail']}"), _RED))
        else:
            line += _memory(gpu, picture.memory.get(gpu["uuid"], {}), max(4, min(50, width // 5)))
        lines.append(line)
    return lines


def _short(size: int | None) -> str:
    return wording.size(size).replace(" ", "").removesuffix("iB")


def _memory(gpu: Answer, measured: Mapping[str, int], cells: int) -> Spans:
    total, outsiders = gpu["memory_total"], gpu["memory_outsiders"] or 0
    ours = max(0, (gpu["memory_used"] or 0) - outsiders)
    sizes = {job: measured.get(str(job)) for job in gpu["jobs"]}
    # Where the driver does not tell whose it is, those jobs are drawn as sharing the rest evenly.
    rest = max(0, ours - sum(filter(None, sizes.values()))) / max(1, list(sizes.values()).count(None))
    parts = [
        (rest if size is None else size, mark, colour, f"job {job} {_short(size)}".rstrip())
        for (job, size), mark, colour in zip(sizes.items(), cycle(_JOB_MARKS), cycle(_JOB_COLOURS))
    ]
    if outsiders:
        parts.append((outsiders, _OUTSIDER, _YELLOW, f"outsiders {_short(outsiders)}"))
    bar: Spans = []
    filled, reached = 0, 0.0
    for size, mark, colour, _ in parts:
        reached += size
        end = min(cells, max(round(cells * reached / total), filled + (size > 0)))
        bar.append((mark * (end - filled), colour))
        filled = end
    busy = "" if gpu["utilization"] is None else f"{gpu['utilization']}%"
    bar += [
        (_FREE * (cells - filled), _DIM),
        (f" {_short(gpu['memory_used']):>6}/{_short(total):<5}{busy:>4}", None),
    ]
    bar += [("  paused", _YELLOW)] * (gpu["state"] == "paused")
    return bar + [(f" {mark} {label}", colour) for _, mark, colour, label in parts]
