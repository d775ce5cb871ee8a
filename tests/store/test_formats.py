"""What any released version stored still opens, whole."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from gpuqueue.model.units import GIB
from tests.store.make_format import FORMATS, LEARNED


@pytest.mark.parametrize("version", sorted(int(folder.name) for folder in FORMATS.iterdir()))
def test_a_stored_queue_keeps_its_history_and_goes_on(make_queue, version):
    queue = make_queue(start=False)
    shutil.copytree(FORMATS / str(version), queue.home, dirs_exist_ok=True)
    with closing(sqlite3.connect(queue.home / "queue.db")) as db, db:
        for table in ("batches", "lanes", "footprints"):
            db.execute(f"UPDATE {table} SET uid = ?", [os.getuid()])
    then = json.loads((queue.home / "answers.json").read_text())
    queue.start()

    assert len(then["jobs"]) == 7
    for job in then["jobs"]:
        assert job.items() <= queue.job(job["id"]).items()
        assert queue.log(job["id"]) == then["logs"][str(job["id"])]
    assert queue.run("logs", 5, "--attempt", 1).stdout == "try 1\n"
    queue.reaches(10, state="failed", exit_code=7)
    queue.reaches(11, state="failed", reason="interrupted")
    assert [gpu["state"] for gpu in queue.gpus()] == ["ok", "paused"]

    queue.run("release", "@waiting")
    queue.run("wait", "@waiting")
    assert (queue.log(7), queue.log(8)) == ("first second kept given\n", "last\n")
    assert queue.add(LEARNED, cwd="/", gpu_mem="auto", begin="1h") == [12]
    assert queue.why(12)["estimate"]["peak"] == 5 * GIB
