"""Works out the passes of a `for` loop from the values known by now, and makes a job of each."""

from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.lists import loops, roles
from gpuqueue.jobfiles.lists.batch import Batch
from gpuqueue.jobfiles.lists.jobs import Jobs
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import LAST_PID, NONE, Kind, Names, Statement, variables_read
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.limits import MAX_BATCH_JOBS


class Passes:
    def __init__(self, source: Source, here: Surroundings, batch: Batch, jobs: Jobs) -> None:
        self.pids: set[str] = set()  # the variables that only serve to wait for background jobs
        self._source, self._here, self._batch = source, here, batch
        self._functions = here.functions
        self._notice = batch.notices.add
        self._jobs = jobs

    def lost(self, unit: Sequence[Statement]) -> Names:
        """The variables that the unit's jobs set, and that the lines below cannot be given."""
        first = unit[0]
        if not any(statement.flow.writes - self.pids for statement in unit):
            return NONE
        if len(unit) == 1 and first.kind is Kind.FOR and not self.obstacle(first) and self.can_list(first):
            unit = self.body(first)
            if self.is_outer(first, unit):
                return loops.lost(unit, self._functions) - self.pids
        whole = [replace(each, kind=Kind.COMPOUND) if each.kind is Kind.FOR else each for each in unit]
        return loops.lost(whole, self._functions) - self.pids

    def keeps_pids(self, statement: Statement) -> bool:
        """Whether it only notes or prints the id of a process that the queue now looks after."""
        names = {command.name for command in statement.commands}
        if names == {"disown"} or (
            names and statement.flow.reads & self.pids and names <= {"=", "echo", "printf"}
        ):
            self.pids |= statement.flow.writes
            return True
        return False

    def body(self, loop: Statement) -> list[Statement]:
        body = [
            statement for statement in loops.without_throttles(loop.body) if not self.keeps_pids(statement)
        ]
        return loops.without_staggers(body) if LAST_PID in self.pids else body

    def obstacle(self, loop: Statement) -> str | None:
        body = self.body(loop)
        return loops.obstacle(loop, body, self._functions, self._counters(body), frozenset(self.pids))

    def _counters(self, body: Sequence[Statement]) -> Names:
        """The variables that are worked out here for each pass, since they put the passes in no order."""
        inner = [each for each in body if each.kind is Kind.FOR]
        if any(self.obstacle(each) or not self.can_list(each) for each in inner):
            return NONE
        if loops.runs_at_once(body):
            return NONE.union(*(each.flow.writes for each in loops.flattened(body) if loops.counts(each)))
        return loops.dealers(body, self._functions, self._source.text)

    def is_outer(self, loop: Statement, body: Sequence[Statement]) -> bool:
        """Whether each pass is several jobs: it has a loop, or it runs things side by side itself."""
        if loops.skips_passes(loop):
            return False
        side_by_side = any(map(roles.is_wait, body)) or sum(each.background for each in body) > 1
        inner = (
            each
            for each in body
            if each.kind is Kind.FOR and not roles.can_be_replayed(each, self._functions)
        )
        return (side_by_side and LAST_PID in self.pids) or any(not self.obstacle(each) for each in inner)

    def can_list(self, loop: Statement) -> bool:
        """Whether what the loop goes through is known by now."""
        assert loop.header
        text = " ".join(word.text for word in loop.header.words)
        reads = variables_read(text) & loop.flow.reads
        return self._here.values.can_evaluate(text, reads, loop.header.substituted, globs=True)

    def values_of(self, loop: Statement) -> list[str]:
        assert loop.header
        values, where = self._here.values, self._source.where(loop.line)
        texts = [self._source.cut(word.start, word.end) for word in loop.header.words]
        if loop.header.name != "let":
            return values.words(texts, where)
        step = f"gpuqueue_words+=(${loop.name}); ((${{#gpuqueue_words[@]}} <= {MAX_BATCH_JOBS})) || break"
        return values.collect(f"for {texts[0]}; do {step}; done", where, frozenset([loop.name]))

    def add(self, loop: Statement, body: Sequence[Statement], values: Sequence[str]) -> None:
        here, batch = self._here, self._batch
        inherits = loops.inherited(loop, body) or loops.exports_midway(body, self._functions)
        take_turns = loops.shares_a_file(loop, body, self._functions) and not roles.is_housekeeping(
            loop.commands
        )
        if take_turns:
            self._notice(notices.PASSES_IN_TURN, loop.line)
        background = loop.background or any(statement.background for statement in body)
        # What a pass counts at its end is for the next, and the status of `((i++))` is not the job's.
        own = list(body)
        while (
            inherits
            and len(own) > 1
            and loops.counts(own[-1])
            and not any(map(roles.is_chatter, own[-1].commands))
        ):
            own.pop()
        dealers = loops.dealers(body, self._functions, self._source.text)
        job, written = None, None
        for value in values:
            here.values.put(loop.name, here.values.scalar(loop.name, value))
            if job is None or written is None or written.used_values:
                written = self._jobs.write(own, guarded=True, joined=True)
                job = self._jobs.template(body, written)
                job = job._replace(reads=job.reads - dealers)
                if loops.skips_passes(loop):
                    job = job._replace(text=f"for _ in once; do {job.text}\ndone")
            batch.add(job, self._jobs.bindings(), background)
            if take_turns:
                batch.barrier()
            if inherits:
                here.set(loop.name, here.values.get(loop.name))
                self._jobs.carry_over([each for each in body if each.flow.writes])
        if not inherits:
            here.set(loop.name, here.values.get(loop.name))
        if not loop.background:
            self._jobs.carry_over([each for each in body if not (inherits and each.flow.writes)])
