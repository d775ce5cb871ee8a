"""Lists and job files, from `add --kubernetes` to their end."""

import base64
import json
import re
import subprocess
from contextlib import ExitStack

import gpuqueue
from tests.backends.kubernetes.namespace import MANUAL
from tests.harness import until

AWKWARD = """it's "$(touch hacked)" `id` $HOME $(JOB_COMPLETION_INDEX) {a: b} \\n é\n---\n#"""


def test_a_list_goes_as_one_indexed_job_and_its_logs_outlast_the_pods(desk, cluster):
    (desk.work / "cmds.txt").write_text(
        'greeting=hello\nfor seed in 1 2 3; do\n  ./train --seed $seed --say "$greeting"\ndone\n'
    )
    (desk.work / "train").write_text(
        '#!/bin/bash\necho "$4 $GPUQUEUE_JOB_ID in $PWD"; echo "loss: 0.$2" >&2; [[ $2 != 3 ]]'
    )
    (desk.work / "train").chmod(0o755)
    desk.run("add", "--kubernetes", "cmds.txt")
    [job] = until(lambda: cluster.get("jobs"))
    assert (job["spec"]["completionMode"], job["spec"]["completions"]) == ("Indexed", 3)
    node = cluster.add_node()
    assert "2 succeeded, 1 failed" in desk.run("wait", status=1).stdout
    cluster.await_empty()
    assert desk.run("logs", 2).stdout == f"hello 2 in {desk.work}\nloss: 0.2\n"
    assert [(job["exit_code"], job["hosts"]) for job in desk.jobs()] == [
        (code, node.name) for code in (0, 0, 1)
    ]
    assert f"on {node.name}" in desk.run("show", 1).stdout
    rows = desk.run("results", "@1", "--csv").stdout.splitlines()
    columns = rows[0].split(",")
    table = [dict(zip(columns, row.split(","), strict=True)) for row in rows[1:]]
    assert [(row["seed"], row["loss"]) for row in table[:2]] == [("1", "0.1"), ("2", "0.2")]


def test_each_index_can_be_cancelled_edited_held_and_retried_by_itself(desk, cluster):
    desk.add(*["echo $GPUQUEUE_JOB_ID-$GPUQUEUE_ATTEMPT-$NOTE >> ran"] * 5, kubernetes=True)
    until(lambda: len(cluster.get("pods")) == 5)
    before = {pod["metadata"]["uid"] for pod in cluster.get("pods")}
    desk.run("cancel", 2)
    desk.run("edit", 3, "--env", "NOTE=edited", "--cpus", 2)
    desk.run("hold", 4)

    def pods():
        return [pod for pod in cluster.get("pods") if "deletionTimestamp" not in pod["metadata"]]

    until(lambda: len(cluster.get("jobs")) == 2 and len(pods()) == 3)
    [edited] = [pod for pod in pods() if pod["metadata"]["uid"] not in before]
    assert edited["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "2"
    cluster.add_node()
    until(lambda: desk.states() == ["succeeded", "cancelled", "succeeded", "held", "succeeded"])
    desk.run("retry", 2)
    desk.run("release", 4)
    desk.run("wait")
    assert sorted(desk.read("ran").split()) == ["1-1-", "2-1-", "3-1-edited", "4-1-", "5-1-"]
    cluster.await_empty()


def test_a_running_job_is_followed_and_all_its_processes_get_their_grace_time(desk, cluster, node):
    (desk.work / "train.sh").write_text(
        "trap 'sleep 0.3; echo saved; exit 0' TERM; echo began; while :; do sleep 0.05; done 2> /dev/null"
    )
    desk.add("bash train.sh; echo never", f"{desk.gate()}; echo other", kubernetes=True, grace="60s")
    with desk.spawn("logs", "-f", 1) as follower, ExitStack() as afterwards:
        afterwards.callback(follower.kill)
        assert follower.stdout.readline() == "began\n"
        assert f"in the namespace {cluster.name}, on {node.name}" in desk.run("why", 1).stdout
        assert "on a cluster" in desk.run("edit", 1, "--time", "1h", status=2).stderr
        desk.run("requeue", 1)
        assert (follower.stdout.readline(), follower.stdout.readline()) == ("saved\n", "began\n")
        desk.run("cancel", 1)
        assert follower.stdout.read() == "saved\n"
    desk.reaches(1, state="cancelled", attempts=2)
    assert desk.log(1) == "began\nsaved\n"
    desk.open()
    desk.reaches(2, state="succeeded", attempts=1)
    cluster.await_empty()


def test_variables_travel_in_a_secret_and_text_stays_text(desk, cluster):
    command = 'printf "%s|" "$TOKEN" "$OWN" "$GPUQUEUE_JOB_NAME" "${PRIVATE-unset}"; printf %s "$(echo "$1")"'
    (desk.work / "jobs.yaml").write_text(
        json.dumps({"kubernetes": True, "jobs": {"one": {"run": "true", "env": {"OWN": "own-secret"}}}})
    )
    private = {"PRIVATE": "private-secret"}
    (desk.work / "cmds.txt").write_text('copy=$TOKEN\necho "[$PRIVATE]" "$TOKEN" "$copy"\n')
    told = desk.run("add", "--kubernetes", "cmds.txt", "--env", "TOKEN=token-secret", env=private).stderr
    assert "use --env for PRIVATE." in told
    desk.run("add", "jobs.yaml")
    own = {"command": command, "options": {"env": {"OWN": AWKWARD}, "name": AWKWARD}}
    desk.add(own, kubernetes=True, env={"TOKEN": AWKWARD}, name=AWKWARD, inherited_env=desk.env | private)
    until(lambda: len(cluster.get("pods")) == 3)
    assert len(cluster.get("secrets")) == 3
    public = json.dumps([cluster.get(each) for each in ("jobs", "pods", "configmaps")])
    assert not re.search("(token|own|private)-secret", public)
    cluster.add_node()
    desk.run("wait", "1-3")
    assert desk.log(1) == "[] token-secret token-secret\n"
    assert desk.log(3) == f"{AWKWARD}|{AWKWARD}|{AWKWARD}|unset|"
    assert not (desk.work / "hacked").exists()
    cluster.await_empty()


def test_a_job_file_keeps_its_order_its_retries_its_checks_and_its_record(desk, cluster, node):
    (desk.work / "jobs.yaml").write_text(
        """kubernetes: true
output: runs
jobs:
  prepare: {run: 'echo try $GPUQUEUE_ATTEMPT; [[ $GPUQUEUE_ATTEMPT == 2 ]] && touch data', retries: 1}
  train: {run: 'ls data', needs: prepare}
  fussy: {run: 'touch ran', requires: [/only/in/another/image]}
  report: {run: 'true', needs: fussy}
"""
    )
    desk.run("add", "jobs.yaml")
    ends = [(job["state"], job["reason"], job["attempts"]) for job in desk.drain()]
    assert ends[:2] == [("succeeded", "exit", 2), ("succeeded", "exit", 1)]
    assert ends[2:] == [("failed", "missing", 1), ("failed", "dependency", 0)]
    assert not (desk.work / "ran").exists()
    [copy] = desk.work.glob("runs/*/prepare/job.log")
    assert copy.read_text() == "try 1\ntry 2\n"


def test_max_workers_binds_all_jobs_of_a_batch_and_a_cancelled_index_gets_no_run(desk, cluster, node):
    command = f"mkdir busy && echo $GPUQUEUE_JOB_ID >> ran && {desk.gate()} && rmdir busy"
    desk.add(
        command,
        command,
        command,
        {"command": command, "options": {"gpus": 0}},
        kubernetes=True,
        max_workers=1,
    )
    desk.reaches(1, state="running")
    desk.reaches(3, reason="max_workers")
    desk.reaches(4, reason="max_workers")
    desk.run("cancel", 2)
    until(lambda: cluster.get("configmaps")[0]["data"]["wanted"] == "0 2")
    desk.kill_daemon()  # so that nothing deletes the pod that Kubernetes makes for that index
    desk.open()
    until(lambda: desk.read("ran").split() == ["1", "3"])
    desk.start()
    assert [job["state"] for job in desk.drain()] == ["succeeded", "cancelled", "succeeded", "succeeded"]
    assert desk.job(2)["attempts"] == 0
    cluster.await_empty()


def test_a_small_snapshot_travels_with_the_job(make_desk, cluster):
    desk = make_desk(cluster, 'image = "debian"')
    (desk.work / "src").mkdir()
    (desk.work / "src/run.sh").write_text("#!/bin/bash\ncat ../value; ls ..\n")
    (desk.work / "value").write_text("as it was\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=desk.work, check=True)
    (desk.work / "untracked").touch()
    assert "only the files of their image" in desk.run("add", "--kubernetes", "--", "pwd").stderr
    desk.run("add", "--kubernetes", "--snapshot", "--image", "debian", "run.sh", cwd=desk.work / "src")
    (desk.work / "value").write_text("changed\n")
    cluster.add_node()
    desk.run("wait", "1-2")
    assert (desk.log(1), desk.log(2)) == ("/image\n", "as it was\nsrc\nvalue\n")
    cluster.await_empty()

    subprocess.run("head -c 2M /dev/urandom > value", shell=True, cwd=desk.work, check=True)
    assert (
        "Keep them on a volume"
        in desk.run("add", "--kubernetes", "--snapshot", "--", "true", status=2).stderr
    )


def test_a_claim_is_mounted_and_may_hold_a_folder_that_this_machine_lacks(make_desk, cluster, node, tmp_path):
    (tmp_path / "disk/set").mkdir(parents=True)
    size = {"storage": "1Gi"}
    terms = {"accessModes": ["ReadWriteMany"], "storageClassName": cluster.name}
    volume = {"capacity": size, "hostPath": {"path": str(tmp_path / "disk")}, **terms}
    cluster.api("POST", "/api/v1/persistentvolumes", {"metadata": {"name": cluster.name}, "spec": volume})
    claim = {"resources": {"requests": size}, **terms}
    cluster.create("persistentvolumeclaims", {"metadata": {"name": "datasets"}, "spec": claim})
    desk = make_desk(cluster, 'image = "debian"\nvolumes = { "/cluster-data" = "pvc:datasets" }')
    (desk.work / "jobs.yaml").write_text("jobs: {one: {run: touch made, cwd: /cluster-data/set}}")
    desk.run("add", "--kubernetes", "jobs.yaml")
    desk.add("true", kubernetes=True, cwd="/cluster-data/absent")
    first, second = desk.drain()
    assert (first["state"], (tmp_path / "disk/set/made").exists()) == ("succeeded", True)
    assert (second["reason"], second["detail"]) == ("launch", "cannot enter its folder /cluster-data/absent")


def test_python_adds_to_a_batch_and_each_addition_keeps_its_own_variables(desk, cluster, node, monkeypatch):
    for name in ("GPUQUEUE_HOME", "KUBECONFIG", "HOME"):
        monkeypatch.setenv(name, desk.env[name])
    # As k3s writes it, with a client certificate.
    keys = {"client-certificate-data": "user.crt", "client-key-data": "user.key"}
    cluster.log_in(
        {key: base64.b64encode((cluster.api.folder / keys[key]).read_bytes()).decode() for key in keys}
    )
    queue = gpuqueue.connect()
    added = [
        queue.submit("echo $WORD", kubernetes=True, to="words", env={"WORD": word}, cwd=desk.work)
        for word in ("one", "two")
    ]
    assert [job.wait().logs() for job in added] == ["one\n", "two\n"]
    assert added[0].batch == added[1].batch


def test_the_commands_of_the_manual_run(desk, node):
    (desk.work / "cmds.txt").write_text("echo one\necho two\n")
    [script] = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    done = subprocess.run(
        ["bash", "-exc", script], env=desk.env, cwd=desk.work, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "2 jobs: 2 succeeded" in done.stdout
