#!/usr/bin/env bash
# Runs a small sweep twice in a private queue: one job to a GPU, then with `--gpu-mem auto`.
set -euo pipefail

batches=()

clean_up() {
    trap '' INT TERM HUP PIPE
    set +e
    # Jobs outlive the daemon, so they are ended first. `start` also waits for a daemon that is on its way up.
    gpuqueue daemon start
    for batch in "${batches[@]}"; do
        gpuqueue cancel "@$batch" && gpuqueue wait "@$batch"
    done
    gpuqueue daemon stop
    rm -rf "$folder"
}

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

# The indices of up to two GPUs with room to spare, or of none.
usable_gpus() {
    gpuqueue gpus --json | python -c '
import json, sys
gpus = [gpu for gpu in json.load(sys.stdin)["gpus"] if gpu["state"] == "ok" and not gpu["simulated"]]
print(*[gpu["index"] for gpu in gpus if gpu["used_ratio"] < 0.4 and gpu["memory_available"] > 3 << 30][:2], sep=",")'
}

# Sets `tenths` to the time that the sweep took.
sweep() {
    local name=$1 began
    shift
    batches+=("$name")
    began=$(date +%s%1N)
    show gpuqueue add --name "$name" --gpu-pool "$pool" "$@" cmds.txt
    sleep 0.8 # to look while the first jobs hold their memory
    show gpuqueue ls "@$name"
    show gpuqueue gpus
    show gpuqueue wait "@$name"
    tenths=$(($(date +%s%1N) - began))
}

folder=$(mktemp -d -t gpuqueue-demo-XXXXXX)
export GPUQUEUE_HOME=$folder/home
unset GPUQUEUE_URL
trap 'clean_up &>/dev/null' EXIT
trap 'exit 130' INT
cd "$folder"

pool=$(usable_gpus)
if [[ $pool ]]; then
    echo "This demo runs on real GPUs ($pool), and takes little of their memory."
    sizes=(128M 384M)
else
    echo "No real GPU here has room, so this demo runs on two simulated ones."
    gpuqueue daemon stop >/dev/null
    export GPUQUEUE_GPUS=sim:2x24G
    gpuqueue daemon start >/dev/null
    pool=0,1 sizes=(2G 4G)
fi

# Six jobs for each GPU. Each poses as a training run, and holds its memory for a moment.
[[ $pool == *,* ]] && seeds=6 || seeds=3
for size in "${sizes[@]}"; do
    for seed in $(seq "$seeds"); do
        echo "python -m gpuqueue.gpus.hold $size --for 1.4 --seed $seed"
    done
done >cmds.txt
show cat cmds.txt

sweep alone
alone=$tenths
printf '\nAgain, sharing the GPUs. The queue has seen what each command needs.\n'
sweep shared --gpu-mem auto

printf '\nOne job to a GPU: %d.%d s. With --gpu-mem auto: %d.%d s.\n' \
    $((alone / 10)) $((alone % 10)) $((tenths / 10)) $((tenths % 10))
