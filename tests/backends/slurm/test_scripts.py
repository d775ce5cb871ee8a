"""An `#SBATCH` script goes to Slurm as it is."""

from tests.harness import until

ARRAY = """\
#!/bin/sh
#SBATCH -J mine --array=3,5-6%2
#SBATCH --nodes 2 --gres=gpu:1   # it's two
#SBATCH -o out-%a.txt -e err-%a.txt -p main
echo "$SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT $SLURM_JOB_NODELIST $SLURM_JOB_PARTITION"
echo 'to errors' >&2
cat <<END >/dev/null
END
[ $SLURM_ARRAY_TASK_ID != 5 ] || [ -e mended ]
"""


def test_its_directives_indices_and_files_are_its_own(make_login, cluster):
    login = make_login(cluster, 'poll = "3s"\npartition = "closed"')
    (login.work / "job.sh").write_text(ARRAY)
    assert ARRAY in login.run("add", "--slurm", "job.sh", "--dry-run").stdout
    login.run("add", "--slurm", "job.sh", "--wait", status=1)
    assert login.states() == ["succeeded", "failed", "succeeded"]
    login.open("mended")
    login.run("retry", 2)
    login.run("wait", "@1")
    assert login.read("out-5.txt") == "mine 5/3 n[1-2] main"
    assert login.read("err-6.txt") == "to errors"
    assert sorted(login.log(1).splitlines()) == ["mine 3/3 n[1-2] main", "to errors"]


def test_the_command_line_wins_and_slurm_judges_what_the_queue_does_not_know(login):
    script = "#!/bin/bash\n#SBATCH --gres=gpu:8 {}\necho $CUDA_VISIBLE_DEVICES\n"
    refusal = login.run("add", "--slurm", "--gpus", 2, "-", input=script.format("--of-a-plugin"), status=2)
    assert "Slurm refuses" in refusal.stderr
    assert "of-a-plugin" in refusal.stderr
    done = login.run("add", "--slurm", "--gpus", 2, "-", "--follow", input=script.format("--export=NONE"))
    assert done.stdout == "0,1\n"


def test_it_gets_its_signals_and_may_have_itself_requeued(login, cluster):
    script = (
        "#!/bin/bash\n#SBATCH --requeue\n"
        '((SLURM_RESTART_COUNT)) && { echo "again"; exit; }\n'
        "trap 'echo saved; scontrol requeue $SLURM_JOB_ID; exit 0' USR1\necho ready\nsleep 600 & wait\n"
    )
    login.run("add", "--slurm", "-", input=script)
    until(lambda: login.log(1) == "ready\n")
    number = login.reaches(1, state="running")["slurm_id"]
    cluster.run("scancel", "--batch", "--signal=USR1", number, check=True)
    login.reaches(1, state="queued", attempts=1, slurm_id=number)
    assert login.log(1).startswith("ready\nsaved\n")
    cluster.run("scontrol", "update", f"JobId={number}", "StartTime=now", check=True)
    login.reaches(1, state="succeeded", attempts=2, slurm_id=number)
    assert login.log(1) == "again\n"


def test_one_whose_output_cannot_be_opened_fails_and_says_why(login):
    login.run("add", "--slurm", "-", input="#!/bin/bash\n#SBATCH -o no/such/folder\ntrue\n")
    assert "--output" in login.reaches(1, state="failed", reason="launch")["detail"]


def test_it_is_named_after_its_file_and_its_own_spelling_of_gpus_is_replaced(login):
    (login.work / "train.sbatch").write_text(
        "#!/bin/bash\n#SBATCH --gpus=1 -o %x.log\necho $CUDA_VISIBLE_DEVICES\n"
    )
    login.run("add", "--slurm", "--gpus", 2, "--wait", "train.sbatch")
    assert login.read("train.sbatch.log") == "0,1"


def test_a_script_gets_its_arguments(login):
    script = '#!/bin/bash\n#SBATCH --gres=gpu:1\necho "$2/$1"\n'
    assert login.run("add", "--slurm", "-", "--follow", "--", "a b", "c", input=script).stdout == "c/a b\n"


def test_a_lists_order_arguments_and_guards_hold_on_slurm(login):
    text = (
        'touch "$1"\ncp "$1" copy && /bin/true\nif [ -f copy ]; then echo enough; exit 0; fi\ntouch never\n'
    )
    assert "enough" in login.run("sweep", "--slurm", "-", "--wait", "--", "a b", input=text).stdout
    assert login.states() == ["succeeded"] * 3 + ["cancelled"]
    assert not (login.work / "never").exists()
