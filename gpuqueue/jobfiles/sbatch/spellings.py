"""The names of `sbatch`'s and `srun`'s options, and whether each takes a value."""

from gpuqueue.model.text import word_set

WITH_VALUE = word_set("""
    account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment constraint container
    container-id container-image container-mounts container-name container-workdir core-spec cores-per-socket
    cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution error exclude export
    export-file extra extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task
    gres gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind
    mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu
    ntasks-per-node ntasks-per-socket open-mode output partition power prefer priority profile qos reservation
    segment signal sockets-per-node switches thread-spec threads-per-core time time-min tmp tres-bind
    tres-per-task uid wait-all-nodes wckey wrap
""")
# Some of these may have a value, but only after `=`.
WITHOUT_VALUE = word_set("""
    contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue oom-kill-step overcommit
    oversubscribe parsable propagate quiet reboot requeue resv-ports spread-job stepmgr test-only use-min-nodes
    verbose wait
""")
SRUN_WITH_VALUE = WITH_VALUE | word_set("""
    accel-bind bcast-exclude cpu-bind cpu_bind epilog het-group jobid mem_bind mpi msg-timeout prolog relative
    slurmd-debug task-epilog task-prolog tasks-per-node threads wait
""")
OLD_NAMES = {"workdir": "chdir", "tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
# fmt: off
LETTERS = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes",
    "n": "ntasks", "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos",
    "S": "core-spec", "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist",
    "x": "exclude",
}
# fmt: on
SRUN_LETTERS = LETTERS | {"K": "kill-on-bad-exit", "l": "label", "r": "relative", "T": "threads"}
