"""Runs many jobs while the daemon is killed again and again, and holds its records against the jobs' own."""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness import FINISHED, Queue, is_alive, until
from tests.standins.rig import Rig

CARDS = 4
FOREVER = 86400
UNREACHED = 3  # the exit status of a command whose daemon went away
PATIENCE = 60  # seconds in which no job starts or ends before the queue counts as stuck

# The locks are on open files, which every descendant inherits: they last until the whole tree is gone.
JOB = r"""
name=$1 seconds=$2 child=$3 statuses=(none "${@:4}")
note() { echo "$1 $name $GPUQUEUE_JOB_ID $GPUQUEUE_ATTEMPT $2" >> notes; }
note start "$CUDA_VISIBLE_DEVICES"
for card in ${CUDA_VISIBLE_DEVICES//,/ }; do
    exec {lock}>> "lock-$card"
    flock --nonblock --conflict-exit-code 75 "$lock"
    (($? == 75)) && note clash "$card"
done
[[ $child == stubborn ]] && (trap '' TERM; setsid sleep 86400 &)
[[ $child == meek ]] && (setsid sleep 86400 &)
sleep "$seconds"
status=${statuses[GPUQUEUE_ATTEMPT]:-0}
note end "$status"
exit "$status"
"""


class Note(NamedTuple):
    kind: str  # start, clash or end
    name: str
    job: int
    attempt: int
    value: str  # its cards, the card that was taken, or its exit status


@dataclass(frozen=True)
class Planned:
    name: str
    batch: str
    gpus: int = 1
    seconds: float = 0
    child: str = "none"
    statuses: tuple[int, ...] = (0,)  # one for each attempt that it may have
    cancel: str | None = None  # the moment: once it is "added", or once it has "started"

    @property
    def line(self):
        statuses = " ".join(map(str, self.statuses))
        options = f"--name {self.name} --gpus {self.gpus} --retries {len(self.statuses) - 1}"
        return f"bash job.sh {self.name} {self.seconds} {self.child} {statuses}  # gpuqueue: {options}\n"


@dataclass
class Evidence:
    planned: dict[str, Planned] = field(default_factory=dict)
    acknowledged: dict[str, int] = field(default_factory=dict)  # the id that `add` gave for each name
    notes: list[Note] = field(default_factory=list)
    orphaned: set[tuple[int, int]] = field(default_factory=set)  # attempts whose supervisor was killed
    left: list[str] = field(default_factory=list)
    kills: Counter = field(default_factory=Counter)
    records: list[dict] = field(default_factory=list)  # the daemon's jobs, each with its attempts as "runs"

    def noted(self, kind):
        return [note for note in self.notes if note.kind == kind]

    @property
    def backlog(self):
        started = {note.name for note in self.notes}
        return sum(name not in started and not job.cancel for name, job in self.planned.items())

    @property
    def running(self):
        """Attempts that are surely running. One that is cancelled or orphaned ends without a note."""
        started, ended = (
            {(note.job, note.attempt) for note in self.noted(kind) if not self.planned[note.name].cancel}
            for kind in ("start", "end")
        )
        return started - ended - self.orphaned


def every_acknowledged_job_has_ended(evidence):
    records = {(job["name"], job["id"]): job for job in evidence.records}
    for name, number in evidence.acknowledged.items():
        if (name, number) not in records:
            yield f"job {number} ({name}) is gone"
    yield from (
        f"job {job['id']} is {job['state']}" for job in evidence.records if job["state"] not in FINISHED
    )


def every_exit_status_is_true(evidence):
    statuses = {(note.job, note.attempt): int(note.value) for note in evidence.noted("end")}
    for job in evidence.records:
        planned, runs = evidence.planned[job["name"]], job["runs"]
        excused = ("lost", "cancelled") if planned.cancel else ("lost",)
        for run in runs:
            true = statuses.get((job["id"], run["number"]))
            if run["reason"] not in excused and (run["reason"], run["exit_code"]) != ("exit", true):
                yield f"job {job['id']} exited with {true}, but has {run['reason']} {run['exit_code']}"
        true = None if job["reason"] == "lost" else statuses.get((job["id"], len(runs)))
        is_true = {
            "succeeded": job["exit_code"] == true == 0,
            "failed": job["exit_code"] == true != 0 and len(runs) == len(planned.statuses),
            "cancelled": planned.cancel,
        }
        if not is_true.get(job["state"], True):
            yield f"job {job['id']} is {job['state']} after {len(runs)} attempts, the last with status {true}"


def every_batch_exists_once_and_whole(evidence):
    copies, counts = Counter(job["name"] for job in evidence.records), defaultdict(set)
    for planned in evidence.planned.values():
        counts[planned.batch].add(copies[planned.name])
    for batch, found in counts.items():
        if found not in ({0}, {1}):
            yield f"the jobs of {batch} exist {sorted(found)} times"


def no_attempt_starts_twice(evidence):
    starts = Counter((note.name, note.attempt) for note in evidence.noted("start"))
    known = {(job["name"], run["number"]): run for job in evidence.records for run in job["runs"]}
    for (name, attempt), count in starts.items():
        before = known.get((name, attempt - 1), {})
        if count > 1:
            yield f"attempt {attempt} of {name} started {count} times"
        if (name, attempt) not in known:
            yield f"attempt {attempt} of {name} ran, and is not on record"
        if attempt > len(evidence.planned[name].statuses) or before.get("exit_code") == 0:
            yield f"attempt {attempt} of {name} was not called for"


def no_card_is_given_twice(evidence):
    for note in evidence.noted("clash"):
        yield f"job {note.job} was given card {note.value}, which another still held"
    for note in evidence.noted("start"):
        if len({*note.value.split(",")} - {""}) != evidence.planned[note.name].gpus:
            yield f"job {note.job} was given the wrong number of cards: {note.value!r}"


def only_a_killed_supervisor_loses_a_job(evidence):
    for job in evidence.records:
        for run in job["runs"]:
            if run["reason"] == "lost" and (job["id"], run["number"]) not in evidence.orphaned:
                yield f"attempt {run['number']} of job {job['id']} is lost"


def no_process_is_left(evidence):
    yield from evidence.left


CHECKS = (
    every_acknowledged_job_has_ended,
    every_exit_status_is_true,
    every_batch_exists_once_and_whole,
    no_attempt_starts_twice,
    no_card_is_given_twice,
    only_a_killed_supervisor_loses_a_job,
    no_process_is_left,
)


def violations(evidence):
    """What each check that fails has found."""
    return {check: found for check in CHECKS if (found := list(check(evidence)))}


def plan_job(dice, name, batch):
    cancel = dice.choices([None, "added", "started"], [94, 3, 3])[0]
    failure = dice.randint(1, 60)
    statuses = [(0,), (0, 0), (failure,), (failure, 0), (failure, failure + 1)]
    return Planned(
        name,
        batch,
        gpus=dice.choices([1, 0, 2, CARDS], [82, 5, 10, 3])[0],
        seconds=FOREVER if cancel == "started" else dice.choice([0, 0.02, 0.1, 0.2, 0.4, 1]),
        child=dice.choices(["none", "meek", "stubborn"], [90, 5, 5])[0],
        statuses=dice.choices(statuses, [70, 10, 6, 8, 6])[0],
        cancel=cancel,
    )


class Soak:
    def __init__(self, queue, seed):
        self.queue, self.dice, self.evidence = queue, random.Random(seed), Evidence()
        self.adds, self.cancels, self.starters = {}, {}, []
        self.to_cancel = set()
        self.notes, self.notes_read = queue.work / "notes", 0
        self.notes.touch()
        (queue.work / "job.sh").write_text(JOB)
        began = time.monotonic()
        queue.start()
        self.start_seconds = time.monotonic() - began

    def run(self, jobs, kills):
        for turn in range(kills):
            self.take_turn(f"b{turn}", jobs * (turn + 1) // kills - jobs * turn // kills)
        self.drain()
        return self.evidence

    def take_turn(self, batch, size):
        """Adds a batch, and kills the daemon once. The dice are thrown first, so that timing cannot move them."""
        dice, evidence = self.dice, self.evidence
        planned = [plan_job(dice, f"{batch}j{n}", batch) for n in range(size)]
        moment = dice.choices(["starting", "adding", "dispatching"], [15, 15, 70])[0]
        progress, delay, pick = dice.random(), dice.random(), dice.random()
        kills_supervisor, kills_probe = dice.random() < 0.25, dice.random() < 0.15
        if moment != "adding":
            self.add(batch, planned)
        daemon = self.await_daemon(answering=moment != "starting")
        if moment == "adding" and (client := self.add(batch, planned)):
            self.wait(lambda: client.returncode is not None or _is_connected(client.pid), PATIENCE)
        if moment == "dispatching":
            if kills_probe:
                self.kill_probe()
            # Right after a start, and before the queue has run dry.
            starts = len(evidence.noted("start")) + 1 + int(progress * min(evidence.backlog, 3 * size))
            self.wait(lambda: len(evidence.noted("start")) >= starts, 5)
            if kills_supervisor:
                self.kill_supervisor(pick)
        time.sleep(delay * (self.start_seconds if moment == "starting" else 0.04))
        daemon.kill()
        self.read_notes()
        evidence.kills.update(["daemon", moment, *["busy"] * bool(evidence.running)])
        until(lambda: not is_alive(daemon.pid), "the daemon to die")

    def add(self, batch, planned):
        if not planned:
            return None
        self.evidence.planned |= {job.name: job for job in planned}
        (self.queue.work / batch).write_text("".join(job.line for job in planned))
        with (self.queue.work / f"{batch}.json").open("w") as answer:
            self.adds[batch] = self.spawn("add", "--json", "--keep-going", batch, stdout=answer)
        return self.adds[batch]

    def spawn(self, *args, stdout=subprocess.DEVNULL):
        with (self.queue.work / "clients.log").open("a") as errors:
            return self.queue.spawn(*args, stdin=subprocess.DEVNULL, stdout=stdout, stderr=errors)

    def wait(self, condition, seconds):
        """Meanwhile it reads new notes, collects the answers of `add`, and repeats a cancel until it is taken."""
        deadline = time.monotonic() + seconds
        while True:
            self.read_notes()
            self.collect_adds()
            self.cancels = {job: client for job, client in self.cancels.items() if client.poll() != UNREACHED}
            for job in self.to_cancel - self.cancels.keys():
                self.cancels[job] = self.spawn("cancel", job)
            if (value := condition()) or time.monotonic() > deadline:
                return value
            time.sleep(0.005)

    def read_notes(self):
        with self.notes.open() as file:
            file.seek(self.notes_read)
            whole, newline, _ = file.read().rpartition("\n")
        self.notes_read += len(whole + newline)
        for line in whole.splitlines():
            kind, name, job, attempt, value = line.split(" ")
            self.evidence.notes.append(Note(kind, name, int(job), int(attempt), value))
            if self.evidence.planned[name].cancel == "started":
                self.to_cancel.add(int(job))

    def collect_adds(self):
        for batch in [batch for batch, client in self.adds.items() if client.poll() is not None]:
            status = self.adds.pop(batch).returncode
            assert status in (0, UNREACHED), (self.queue.work / "clients.log").read_text()
            answer = (self.queue.work / f"{batch}.json").read_text()
            for job in json.loads(answer)["jobs"] if status == 0 else ():
                self.evidence.acknowledged[job["name"]] = job["id"]
                if self.evidence.planned[job["name"]].cancel == "added":
                    self.to_cancel.add(job["id"])

    def await_daemon(self, *, answering):
        self.starters = [starter for starter in self.starters if starter.poll() is None]
        self.starters.append(self.spawn("daemon", "start"))
        found = self.wait(
            lambda: (not answering or self.daemon_answers()) and self.find("api.server"), PATIENCE
        )
        assert found, f"the daemon did not come back: {(self.queue.work / 'clients.log').read_text()}"
        return found[0]

    def daemon_answers(self):
        with suppress(OSError, HTTPException):
            return self.queue.request("GET", "/healthz").status == 200
        return False

    def find(self, text):
        """This queue's processes with that in their command line, oldest first, less their own forks."""
        found = {}
        for process in self.queue.processes():
            with suppress(psutil.Error):
                if text in " ".join(process.cmdline()):
                    found[process.pid] = (process.create_time(), process.ppid(), process)
        ordered = sorted(found.values(), key=lambda entry: entry[0])
        return [process for _, parent, process in ordered if parent not in found]

    def kill_probe(self):
        for probe in self.find("gpuqueue.gpus.child"):
            with suppress(psutil.NoSuchProcess):
                probe.kill()
                self.evidence.kills["probe"] += 1

    def kill_supervisor(self, pick):
        if not (found := self.find("supervisor.py")):
            return
        victim, jobs = found[int(pick * len(found))], self.queue.home / "jobs"
        with suppress(psutil.NoSuchProcess):
            for path in _open_files(victim.pid):
                if path.is_relative_to(jobs):
                    self.evidence.orphaned.add(tuple(map(int, path.relative_to(jobs).parts[:2])))
                    victim.kill()
                    self.evidence.kills["supervisor"] += 1
                    return

    def drain(self):
        queue, evidence = self.queue, self.evidence
        self.await_daemon(answering=True)

        def is_done():
            if self.adds or any(client.poll() in (None, UNREACHED) for client in self.cancels.values()):
                return False
            time.sleep(0.1)
            return not queue.api("GET", "/v1/jobs?state=queued&state=running&limit=1")["jobs"]

        progress = -1
        while progress < (progress := len(evidence.notes)) and not self.wait(is_done, PATIENCE):
            pass
        self.read_notes()
        for job in json.loads(queue.run("ls", "--all", "--json").stdout)["jobs"]:
            runs = queue.api("GET", f"/v1/attempts?select={job['id']}")["attempts"]
            evidence.records.append(job | {"runs": runs})
        for starter in self.starters:
            starter.wait()
        queue.run("daemon", "stop")
        self.wait(lambda: not queue.processes(), 10)
        evidence.left = [str(process) for process in queue.processes()]


def _open_files(pid):
    with suppress(OSError):
        return [Path(os.readlink(link)) for link in Path(f"/proc/{pid}/fd").iterdir()]
    return []


def _is_connected(pid):
    return any(path.name.startswith("socket:") for path in _open_files(pid))


def soak(folder, jobs, kills, seed):
    with Rig(folder / "rig", cards=CARDS) as rig, Queue(folder, rig, 'grace = "0.3s"') as queue:
        return Soak(queue, seed).run(jobs, kills)


def describe(evidence):
    kills, states = evidence.kills, Counter(job["state"] for job in evidence.records)
    lost = sum(run["reason"] == "lost" for job in evidence.records for run in job["runs"])
    batches = {job["batch"] for job in evidence.records}
    return (
        f"{len(evidence.acknowledged)} of {len(evidence.planned)} jobs acknowledged, in {len(batches)} batches: "
        f"{', '.join(f'{count} {state}' for state, count in states.most_common())}.\n"
        f"{len(evidence.noted('start'))} attempts started; {lost} lost.\n"
        f"The daemon was killed {kills['daemon']} times, {kills['busy']} of them with jobs running: "
        f"{kills['dispatching']} dispatching, {kills['starting']} starting, {kills['adding']} during an add.\n"
        f"Supervisors were killed {kills['supervisor']} times, and the probe {kills['probe']}."
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    if min(args.jobs, args.kills) < 1:
        parser.error("--jobs and --kills must be at least 1")
    folder, began = Path(tempfile.mkdtemp(prefix="gpuqueue-soak-")).resolve(), time.monotonic()
    print(f"Seed {args.seed}, in {folder}, which is kept unless all is well.", flush=True)
    evidence = soak(folder, args.jobs, args.kills, args.seed)
    print(f"{describe(evidence)}\nIt took {time.monotonic() - began:.0f} s.\n")
    found = violations(evidence)
    for check in CHECKS:
        print(f"{'FAILED' if check in found else 'ok':8}{check.__name__.replace('_', ' ')}")
        for violation in found.get(check, ())[:10]:
            print(f"{'':10}{violation}")
    if not found:
        shutil.rmtree(folder)
    return int(bool(found))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its daemon and jobs are ended too
    sys.exit(main())
