"""The other ways to see and to change jobs work for those in a cluster too."""

from tests.harness import until


def test_ls_show_and_the_page_say_where_a_job_is_or_why_it_waits(make_desk, cluster, node):
    # A pasted list has no environment, so the config names the kubeconfig.
    desk = make_desk(cluster, f'image = "debian"\nVOLUMES\nkubeconfig = "{cluster.kubeconfig}"')
    text = f"echo working; {desk.gate()}\ntrue  # gpuqueue: --gpus 3\n"
    desk.api("POST", "/v1/lists", {"text": text, "kubernetes": True, "order": "none", "cwd": str(desk.work)})
    until(lambda: desk.log(1) == "working\n" and "Insufficient" in desk.why(2)["detail"])

    first, second = desk.run("ls").stdout.splitlines()[1:3]
    assert {"running", node.name} <= {*first.split()}
    assert "queued" in second
    assert f"on {node.name}" in desk.run("show", 1).stdout
    rows = desk.api("GET", "/v1/page/rows")["rows"]
    assert (rows[0]["where"], rows[0]["last_line"]) == (node.name, "working")
    assert "Insufficient nvidia.com/gpu" in rows[1]["job"]["detail"]
    assert [row["job"]["id"] for row in desk.api("GET", "/v1/page/rows?order=turn&state=queued")["rows"]] == [
        2
    ]
    assert desk.api("GET", "/v1/page/jobs/1")["attempt_facts"]["On nodes"] == node.name
    assert "Insufficient" in desk.api("GET", "/v1/page/jobs/2/why")["why"]["detail"]
    assert desk.api("GET", "/v1/page/pulse")["holders"] == {}

    desk.api("PATCH", "/v1/jobs/2", {"gpus": 1})
    desk.open()
    assert [job["state"] for job in desk.drain()] == ["succeeded"] * 2
    [batch] = desk.api("GET", "/v1/page/batches")["batches"]
    assert "2 succeeded" in batch["progress"]
    cluster.await_empty()


def test_a_sweep_keeps_its_order_and_later_jobs_join_its_batch(desk, cluster, node):
    (desk.work / "train").write_text('#!/bin/sh\ncat data/set && echo "loss: $2"')
    (desk.work / "train").chmod(0o755)
    (desk.work / "run.sh").write_text(
        "#!/bin/bash\nmkdir data\nsh -c 'echo made > data/set'\nwait\nfor lr in $@; do ./train --lr $lr; done\n"
    )
    told = desk.run("sweep", "--kubernetes", "--to", "grid", "run.sh", "--", 3, 1).stderr
    assert "gives each job a whole GPU" in told
    desk.run("add", "--gpus", 0, "--", "true")
    desk.run("wait", "@grid")
    desk.run("add", "--kubernetes", "--to", "grid", "--wait", "--", "./train", "--lr", 2)
    assert "somewhere else" in desk.run("add", "--gpus", 0, "--to", "grid", "--", "true", status=2).stderr
    rows = desk.run("results", "@grid", "--sort", "loss", "--csv").stdout.splitlines()
    assert [row.split(",")[0] for row in rows[1:4]] == ["3", "5", "2"]
    cluster.await_empty()


def test_only_a_job_on_this_machine_needs_its_folder_here(make_desk, cluster):
    desk = make_desk(cluster)
    desk.add("true", kubernetes=True, hold=True)
    desk.add("true", gpus=0, hold=True)
    assert desk.api("PATCH", "/v1/jobs/1", {"cwd": "/only/there"})["cwd"] == "/only/there"
    assert b"not a folder that exists" in desk.request("PATCH", "/v1/jobs/2", {"cwd": "/only/there"}).content


def test_a_thousand_lines_take_a_few_requests_and_leave_nothing_when_cancelled(make_desk, cluster, relay):
    desk = make_desk(cluster, 'image = "debian"\nparallelism = 3')
    desk.run("add", "--kubernetes", "-", input="".join(f"python train.py --seed {n}\n" for n in range(1000)))
    until(lambda: len(cluster.get("pods")) == 3)
    assert [job["spec"]["completions"] for job in cluster.get("jobs")] == [1000]
    assert len([line for line in relay.requests if not line.startswith("GET")]) == 4
    until(lambda: "after the earlier indexes" in desk.why(1000)["detail"])
    desk.run("cancel", "@1")
    cluster.await_empty()
