"""`srun` and `scontrol` for one node, in bash, which is all that a job is sure to have."""

from gpuqueue.jobfiles.sbatch.spellings import SRUN_LETTERS, SRUN_WITH_VALUE

# Fills in a pattern such as `%x-%4j.out`. Outside an array, Slurm's %a is its "no value".
FILE_NAME = r"""
file_name() {
    local rest=$1 name= value pattern='^([^%]*)%([0-9]{0,2})(.?)(.*)$' digits='^[0-9]+$'
    if [[ $rest == *\\* ]]; then printf %s "${rest//\\/}"; return; fi
    while [[ $rest =~ $pattern ]]; do
        local width=${BASH_REMATCH[2]} letter=${BASH_REMATCH[3]}
        name+=${BASH_REMATCH[1]} rest=${BASH_REMATCH[4]}
        case $letter in
            j) value=$SLURM_JOB_ID ;;
            J) value=$SLURM_JOB_ID${SLURM_STEP_ID:+.$SLURM_STEP_ID} ;;
            A) value=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} ;;
            a) value=${SLURM_ARRAY_TASK_ID:-4294967294} ;;
            s) value=${SLURM_STEP_ID:-batch} ;;
            t) value=$SLURM_PROCID ;;
            n) value=0 ;;
            N) name+=$SLURMD_NODENAME; continue ;;
            u) name+=$SLURM_JOB_USER; continue ;;
            x) name+=$SLURM_JOB_NAME; continue ;;
            %) name+=%; continue ;;
            *) name+=%$width$letter; continue ;;
        esac
        [[ ! $value =~ $digits ]] || printf -v value '%0*d' "$((10#0$width > 10 ? 10 : 10#0$width))" "$value"
        name+=$value
    done
    printf %s "$name$rest"
}
"""

# A script's `set -eu` can arrive through SHELLOPTS.
_HEAD = r"""#!/usr/bin/env bash
set +eu
fail() { echo "${0##*/}: error: $*" >&2; exit 1; }
"""

_OPTIONS = r"""
declare -A option
while [[ $1 == -?* ]]; do
    word=$1
    shift
    if [[ $word == -- ]]; then break
    elif [[ $word == --?*=* ]]; then name=${word%%=*}; option[${name#--}]=${word#*=}
    elif [[ $word == --* && $with_value == *" ${word#--} "* ]]; then option[${word#--}]=$1; shift
    elif [[ $word == --* ]]; then option[${word#--}]=1
    else
        word=${word#-}
        while [[ -n $word ]]; do
            name=${letters[${word:0:1}]:-other} word=${word:1}
            if [[ $with_value != *" $name "* && $word != [0-9]* ]]; then option[$name]=1
            elif [[ -n $word ]]; then option[$name]=$word word=
            else option[$name]=$1; shift
            fi
        done
    fi
done
(($#)) || fail "no command was given"
[[ -z ${option[multi-prog]} ]] || fail "gpuqueue's srun has no --multi-prog. Start each program with its own."
[[ ${option[nodes]:-1} =~ ^1(-|$) ]] || fail "this machine is one node. It needs a cluster (see --slurm)."
tasks=${option[ntasks]:-${option[ntasks-per-node]:-${option[tasks-per-node]:-${SLURM_NTASKS:-1}}}}
[[ $tasks =~ ^[1-9][0-9]{0,3}$ ]] || fail "'$tasks' is not a number of tasks"
[[ -z ${option[chdir]} ]] || cd -- "${option[chdir]}" || exit
IFS=, read -ra parts <<< "${option[export]}"
for part in "${parts[@]}"; do [[ $part != ?*=* ]] || export "$part"; done
"""

# A step that asks for some of the job's GPUs has them to itself, and waits until enough are free.
_GPUS = r"""
spool=${BASH_SOURCE%/bin/*}
IFS=, read -ra cards <<< "$CUDA_VISIBLE_DEVICES"
wanted=${option[gpus]:-${option[gpus-per-node]}} each=${option[gpus-per-task]} claims=()
[[ ${option[gres]} =~ (^|,)gpu(:[^:,]*[^0-9:,][^:,]*)?(:([0-9]+))?(,|$) ]] && wanted=${BASH_REMATCH[4]:-1}
[[ ${option[gres]} != none ]] || wanted=0
[[ -n $wanted$each ]] || each=$SLURM_GPUS_PER_TASK
wanted=${wanted##*:} each=${each##*:}
[[ $wanted$each =~ ^[0-9]*$ ]] || fail "'$wanted$each' is not a number of GPUs"
[[ -z $each ]] || wanted=${wanted:-$((each * tasks))}
((wanted <= ${#cards[@]})) || fail "this step asks for $wanted GPUs, but the job has ${#cards[@]}"
release() { ((${#claims[@]} == 0)) || rmdir -- "${claims[@]}" 2> /dev/null; claims=(); }
trap release EXIT
if [[ -n $wanted && -z ${option[overlap]}$SLURM_STEP_ID ]]; then
    while mine=(); do
        for card in "${cards[@]}"; do
            ((${#mine[@]} < wanted)) && mkdir "$spool/gpu.$card" 2> /dev/null &&
                mine+=("$card") claims+=("$spool/gpu.$card")
        done
        ((${#mine[@]} < wanted)) || break
        [[ -d $spool ]] || fail "the job has ended"
        release
        sleep 0.$((RANDOM % 3 + 1))
    done
    cards=("${mine[@]}")
fi
show() {
    local IFS=,
    export CUDA_VISIBLE_DEVICES="$*" SLURM_GPUS_ON_NODE=$#
    [[ -z $HIP_VISIBLE_DEVICES ]] || export HIP_VISIBLE_DEVICES="$*"
}
[[ -z $wanted ]] || show "${cards[@]:0:wanted}"
"""

_TASKS = r"""
step=0
set -C
until [[ ! -e $spool/step.$step ]] && { true > "$spool/step.$step"; } 2> /dev/null; do
    [[ -e $spool/step.$step ]] || fail "cannot write to $spool"
    step=$((step + 1))
done
set +C
export SLURM_{STEP_ID,STEPID}=$step SLURM_STEP_NODELIST=$SLURM_JOB_NODELIST SLURM_STEP_NUM_NODES=1
export SLURM_{NTASKS,NPROCS,NTASKS_PER_NODE,TASKS_PER_NODE,STEP_NUM_TASKS,STEP_TASKS_PER_NODE}=$tasks
export SLURM_{LAUNCH_NODE_IPADDR,SRUN_COMM_HOST}=127.0.0.1 SLURM_GTIDS=$(seq -s, 0 $((tasks - 1)))
[[ -z ${option[cpus-per-task]} ]] || export SLURM_CPUS_PER_TASK=${option[cpus-per-task]}
task() {
    export SLURM_{PROCID,LOCALID}=$rank SLURM_TASK_PID=$BASHPID "$GPUQUEUE_TASK_MARKER=1"
    [[ -z $each ]] || show "${cards[@]:rank * each:each}"
    [[ -z ${option[output]} ]] || exec >> "$(file_name "${option[output]}")" 2>&1 || exit
    [[ -z ${option[error]} ]] || exec 2>> "$(file_name "${option[error]}")" || exit
    exec -- "$@"
}
for ((rank = 0; rank < tasks; rank++)); do
    for pattern in "${option[output]}" "${option[error]}"; do
        [[ -z $pattern ]] || file=$(SLURM_PROCID=$rank file_name "$pattern")
        [[ -z $pattern ]] || { mkdir -p -- "$(dirname -- "$file")" && true >> "$file"; } || exit
        [[ -z $pattern || ${option[open-mode]} == append ]] || true > "$file"
    done
done
rank=0
((tasks > 1 || ${#claims[@]})) || [[ -n ${option[label]} ]] || task "$@"

pids=() labellers=()
for name in HUP INT TERM USR1 USR2; do trap "interrupted=1; kill -$name \"\${pids[@]}\" 2> /dev/null" $name; done
await() { while interrupted=; wait "$@"; status=$?; [[ -n $interrupted ]]; do :; done; }
for ((rank = 0; rank < tasks; rank++)); do
    if [[ -n ${option[label]} ]]; then
        exec {out}> >(trap '' TERM; exec sed -u "s/^/$rank: /"); labellers+=($!)
        exec {err}> >(trap '' TERM; exec sed -u "s/^/$rank: /" >&2); labellers+=($!)
    else
        exec {out}>&1 {err}>&2
    fi
    { ((rank == 0)) || exec < /dev/null; task "$@"; } <&0 >&$out 2>&$err {out}>&- {err}>&- &
    pids+=($!)
    exec {out}>&- {err}>&-
done
worst=0 ended=()
while [[ ${option[kill-on-bad-exit]:-0} != 0 ]] && ((worst == 0 && ${#ended[@]} < tasks)); do
    sleep 0.1
    for rank in "${!pids[@]}"; do
        kill -0 "${pids[rank]}" 2> /dev/null || { await "${pids[rank]}"; ended[rank]=1; ((worst |= status)); }
    done
    ((worst == 0)) || kill "${pids[@]}" 2> /dev/null
done
worst=0
for rank in "${!pids[@]}"; do
    await "${pids[rank]}"
    ((status == 0)) || echo "srun: error: task $rank exited with status $status" >&2
    ((status <= worst)) || worst=$status
done
((${#labellers[@]} == 0)) || await "${labellers[@]}"
exit $worst
"""

_SCONTROL = r"""
while [[ $1 == -* ]]; do shift; done
case "$1 $2" in
    "show hostname" | "show hostnames") IFS=', ' read -ra names <<< "${3:-$SLURM_JOB_NODELIST}"
        printf '%s\n' "${names[@]}" ;;
    "show job" | "show jobid" | "show job="* | "show jobid="*)
        echo "JobId=$SLURM_JOB_ID JobName=$SLURM_JOB_NAME"
        printf '   %s\n' JobState=RUNNING "NodeList=$SLURM_JOB_NODELIST" \
            "NumNodes=1 NumCPUs=$SLURM_CPUS_ON_NODE NumTasks=$SLURM_TASKS_PER_NODE" ;;
    "requeue $SLURM_JOB_ID" | "requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID")
        [[ -z $SLURM_NO_REQUEUE ]] || fail "the script says --no-requeue"
        kill -URG "$GPUQUEUE_SUPERVISOR" ;;
    *) fail "under gpuqueue there is only 'show hostnames', 'show job', and 'requeue' with the job's own id" ;;
esac
"""

_TABLES = (
    f"with_value=' {' '.join(sorted(SRUN_WITH_VALUE))} '\n"
    f"declare -A letters=({' '.join(f'[{letter}]={name}' for letter, name in SRUN_LETTERS.items())})"
)
SRUN = _HEAD + _TABLES + FILE_NAME + _OPTIONS + _GPUS + _TASKS
SCONTROL = _HEAD + _SCONTROL
