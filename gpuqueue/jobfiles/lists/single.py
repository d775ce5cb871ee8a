"""Makes exactly one job of a piece of shell."""

from contextlib import closing

from gpuqueue.jobfiles.lists.batch import Batch
from gpuqueue.jobfiles.lists.parser import parse, parse_statements
from gpuqueue.jobfiles.lists.planner import Planner
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import PlainLines
from gpuqueue.jobfiles.lists.values import Values
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options
from gpuqueue.model.submission import Entry, Setup


def plan_command(line: str, values: Values, options: Options) -> tuple[Entry, list[Setup], list[str]]:
    """With its set-up, and its notices without their lines."""
    source = Source("command", line + "\n")
    with closing(values):
        items = parse(source)
        if not items:
            raise InputError("The command is empty. Give one after `--`.")
        here = Surroundings(source, values)
        batch = Batch(source, here, options)
        if isinstance(items[0], PlainLines) and len(items) == len(items[0].lines) == 1:
            batch.add_plain(items[0])
        else:
            Planner(source, here, batch).plan_one(
                [each for item in items for each in parse_statements(source, item)]
            )
    told = [sentence.partition(": ")[2] for sentence in batch.notices.sentences()]
    return batch.entries[0], here.replay.setups, told
