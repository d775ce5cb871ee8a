"""Units, which are planned as one: a run of plain lines, or the statements of a line. How they bear on each other."""

import re
from collections.abc import Iterable, Iterator

from gpuqueue.jobfiles.lists import roles
from gpuqueue.jobfiles.lists import vocabulary as words
from gpuqueue.jobfiles.lists.parser import Item
from gpuqueue.jobfiles.lists.syntax import Flow, Names, PlainLines, in_turn, variables_read


def without_staggers(units: Iterable[Item]) -> Iterator[Item]:
    """Drops each `sleep` line that follows a `&` command, and would hold a GPU for nothing."""
    follows = False
    for unit in units:
        if isinstance(unit, PlainLines):
            if follows and not unit.background and re.fullmatch(r"sleep +\S+", unit.lines[0]):
                unit = unit.part(slice(1, None))
                if not unit.lines:
                    continue
            if not follows or any(line.split()[0] not in words.CHATTER for line in unit.lines):
                follows = unit.background and unit.lines[-1].split()[0] not in words.TOOLS
        elif follows and all(map(roles.is_sleep, unit)):
            continue
        elif any(roles.does_work(each) or roles.is_wait(each) for each in unit):
            follows = unit[-1].background
        yield unit


def flow_of_unit(unit: Item) -> Flow:
    if isinstance(unit, PlainLines):
        return Flow(variables_read("\n".join(unit.lines)))
    return in_turn(statement.flow for statement in unit)


def is_loop(unit: Item) -> bool:
    return not isinstance(unit, PlainLines) and unit[0].has_loop and not roles.is_wait(unit[0])


def take_dependents(
    units: list[Item], first: int, lost: Names, readers: dict[str, int]
) -> tuple[list[Item], int]:
    """The units from `first` up to the last that needs a lost variable, and the index to go on from."""
    end = index = first
    while index <= max((readers.get(name, -1) for name in lost), default=-1):
        unit, index = units[index], index + 1
        flow = flow_of_unit(unit)
        if flow.reads & lost and (isinstance(unit, PlainLines) or not roles.is_wait(unit[0])):
            end, needed = index, lost
            lost |= flow.writes
        else:
            lost -= flow.overwrites
    taken = units[first:end]
    if taken and isinstance(run := taken[-1], PlainLines):
        count = max(number for number, line in enumerate(run.lines, 1) if variables_read(line) & needed)
        if count < len(run.lines):
            taken[-1], units[end - 1] = run.part(slice(count)), run.part(slice(count, None))
            return taken, end - 1
    return taken, end


def last_readers(units: Iterable[Item]) -> dict[str, int]:
    return {name: index for index, unit in enumerate(units) for name in flow_of_unit(unit).reads}
