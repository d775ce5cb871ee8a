"""The real submitit, with `cluster="gpuqueue"`."""

import json
from textwrap import dedent

import pytest

START = """
import json, os, sys, time
import submitit

executor = submitit.AutoExecutor("logs/%j", cluster="gpuqueue")

def until(condition):
    while not condition():
        time.sleep(0.02)
"""
CHECKPOINTED = """
class Trainer(submitit.helpers.Checkpointable):
    def __init__(self, rounds):
        self.rounds, self.begun = rounds, 0

    def __call__(self):
        self.begun += 1
        with open(f"pid{submitit.JobEnvironment().job_id}", "w") as file:
            print(os.getpid(), file=file)
        print("round", self.begun)
        until(lambda: self.begun == self.rounds)
        return self.begun
"""


@pytest.fixture
def answer(script):
    """What a script assigns to `answer`."""

    def run(*parts):
        script.write("".join([START, *map(dedent, parts), "\nprint(json.dumps(answer))"]))
        return json.loads(script.run().splitlines()[-1])

    return run


def test_code_for_slurm_runs_with_its_parameters_logs_and_result(answer, queue):
    assert answer(
        """
        def train(lr):
            print("loss=0.5")
            print("warning", file=sys.stderr)
            return lr, submitit.JobEnvironment().job_id, bool(os.environ["CUDA_VISIBLE_DEVICES"])

        executor.update_parameters(
            name="exp", timeout_min=60, gpus_per_node=2, cpus_per_task=1, mem_gb=0.5,
            slurm_partition="learn", gpuqueue_gpu_mem="3G",
        )
        job = executor.submit(train, 0.1)
        answer = [job.result(), job.state, "loss=0.5" in job.stdout(), job.stderr(), str(job.paths.stdout)]
        """
    ) == [[0.1, "1", True], "COMPLETED", True, "warning\n", f"{queue.work}/logs/1/1_0_log.out"]
    job = queue.job(1)
    assert [job[key] for key in ("name", "label", "gpus", "gpu_mem", "cpus", "mem", "time")] == [
        *("exp", "train(lr=0.1)", 2, 3 << 30, 1, 1 << 29, 3600)
    ]
    assert queue.api("GET", "/v1/results?select=1")["rows"][0]["loss"] == 0.5


def test_an_array_is_one_batch_and_each_job_has_its_own_result_or_exception(answer, queue):
    queue.add("true")
    (queue.work / "logs/2_1").mkdir(parents=True)
    (queue.work / "logs/2_1/2_1_0_log.err").write_text("from another machine's job")
    ids, results, error, log, batched = answer(
        """
        def divide(a, b):
            return a / b, submitit.JobEnvironment().array_task_id

        jobs = executor.map_array(divide, [6, 1, 8], [3, 0, 2])
        with executor.batch():
            more = [executor.submit(pow, 2, n) for n in (3, 4)]
        answer = [
            [job.job_id for job in jobs], [jobs[0].result(), jobs[2].result()],
            repr(jobs[1].exception()), jobs[1].stderr(),
            sorted(job.result() for job in submitit.helpers.as_completed(more, poll_frequency=0.1)),
        ]
        """
    )
    assert (ids, results, batched) == (["2_0", "2_1", "2_2"], [[2, "0"], [4, "2"]], [8, 16])
    assert error.startswith("FailedJobError")
    assert "ZeroDivisionError" in error
    assert "another machine" not in log
    assert [(job["batch"], job["state"]) for job in queue.jobs()[1:]] == [
        *[(2, "succeeded"), (2, "failed"), (2, "succeeded")],
        *[(3, "succeeded")] * 2,
    ]


def test_cancel_ends_a_running_job_and_a_waiting_one_even_from_an_unpickled_handle(answer, queue):
    assert answer(
        """
        import pickle
        executor.update_parameters(gpus_per_node=2)
        jobs = [executor.submit(until, bool) for _ in range(2)]
        until(lambda: jobs[0].state == "RUNNING")
        answer = [jobs[1].state]
        type(jobs[0]).watcher = type(jobs[0].watcher)()  # as in a new process
        for job in reversed(pickle.loads(pickle.dumps(jobs))):
            job.cancel()
            answer += [type(job.exception()).__name__, job.state]
            job.cancel()
        """
    ) == ["PENDING", *["UncompletedJobError", "CANCELLED"] * 2]
    assert queue.states() == ["cancelled"] * 2


def test_a_job_that_the_queue_runs_again_is_not_done_at_its_first_failure(answer):
    assert (
        answer(
            """
        def flaky():
            assert os.environ["GPUQUEUE_ATTEMPT"] == "2"
            return "second"

        executor.update_parameters(gpuqueue_retries=1)
        answer = executor.submit(flaky).result()
        """
        )
        == "second"
    )


def test_at_its_time_limit_a_job_checkpoints_and_goes_on_as_often_as_allowed(answer, queue):
    result, error = answer(
        CHECKPOINTED,
        """
        executor = submitit.AutoExecutor("logs", cluster="gpuqueue", gpuqueue_max_num_timeout=2)
        executor.update_parameters(timeout_min=5)
        jobs = [executor.submit(Trainer(rounds)) for rounds in (3, 9)]
        for round in (1, 2, 3):
            for job in jobs[round == 3:]:
                until(lambda: f"round {round}" in (job.stdout() or ""))
                os.kill(int(open(f"pid{job.job_id}").read()), 12)  # the USR2 that comes before the limit
        answer = [jobs[0].result(), str(jobs[1].exception())]
        """,
    )
    assert result == 3
    assert "timed-out too many times" in error
    assert [attempt["reason"] for attempt in queue.job(1)["history"]] == ["requeued", "requeued", "exit"]
    assert queue.job(1)["signal"] == "USR2@90s"


def test_a_job_that_is_stopped_and_queued_again_goes_on_from_its_checkpoint(answer, queue):
    assert answer(
        CHECKPOINTED,
        """
        executor.update_parameters(tasks_per_node=2, gpuqueue_grace="4m")
        job = executor.submit(Trainer(2))
        until(lambda: (job.stdout() or "").count("round 1") == 2)
        os.system("gpuqueue requeue 1")
        answer = job.results()
        """,
    ) == [2, 2]
    assert queue.job(1)["attempts"] == 2


def test_each_task_of_a_distributed_job_gets_one_of_the_jobs_own_gpus(answer, queue):
    results = answer(
        """
        def rank():
            given = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
            submitit.helpers.TorchDistributedEnvironment().export()
            return given, [os.environ[name] for name in ("RANK", "WORLD_SIZE", "CUDA_VISIBLE_DEVICES")]

        executor.update_parameters(gpus_per_node=2, tasks_per_node=2, gpuqueue_gpu_pool="1,0")
        first = executor.submit(rank).results()
        executor.update_parameters(gpus_per_node=1, tasks_per_node=1, gpuqueue_gpu_pool="1")
        answer = first + executor.submit(rank).results()
        """
    )
    both, [only] = results[0][0], results[2][0]
    assert [seen for _, seen in results] == [["0", "2", both[0]], ["1", "2", both[1]], ["0", "1", only]]
    assert only != "0"


def test_it_is_never_picked_unasked_and_changes_nothing_for_slurm_and_refuses_what_cannot_work(answer, queue):
    picked, stolen, *refusals = answer(
        """
        from submitit import LocalExecutor, SlurmExecutor
        theirs = SlurmExecutor._valid_parameters() | LocalExecutor._valid_parameters()
        stolen = [name for name in theirs if executor._deprecated_args.get(name, "").startswith("gpuqueue")]
        answer = [submitit.AutoExecutor("logs").cluster, stolen]
        for wrong in ({"nodes": 2}, {"gpuqueue_gpu_mem": "lots"}):
            try:
                executor.update_parameters(**wrong)
            except Exception as error:
                answer.append(str(error))
        """
    )
    assert (picked in ("local", "slurm"), stolen) == (True, [])
    assert [text.partition(":")[0] for text in refusals] == ["nodes", "gpu_mem"]
    assert queue.jobs() == []
