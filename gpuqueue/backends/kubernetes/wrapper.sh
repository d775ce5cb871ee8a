# Process 1 of each pod. It needs only a POSIX shell. Its names start with gq_, so that they are not the job's.
gq_here=${0%/*} gq_shell=${BASH:-/bin/sh}

case " $(cat "$gq_here/wanted") " in
*" $JOB_COMPLETION_INDEX "*) ;;
*) echo "gpuqueue: not run, since the job was withdrawn" >&2; exit 215 ;;
esac

gq_refuse() { echo "gpuqueue: $1" >&2; exit 214; }
. "$gq_here/jobs"
[ -z "$gq_unpack" ] || tar -xzof /gpuqueue-snapshot/code.tar.gz -C "$gq_unpack" ||
    gq_refuse "its snapshot cannot be unpacked. The image needs tar and gzip"
cd -- "$gq_folder" 2>/dev/null || [ -z "$gq_needs_folder" ] || gq_refuse "cannot enter its folder $gq_folder"

# Only this process gets the kubelet's SIGTERM, and the pod ends with it. So it passes the signal on to all of
# the job's processes, and waits for them.
gq_run() { # VARIABLE
    [ -z "$BASH" ] || set -m
    "$gq_shell" -c '. "$1/jobs"; shift; eval "$gq_setup"; eval "$'"$1"'"' bash "$gq_here" &
    gq_pid=$!
    set +m
    trap 'gq_stopped=1; kill -TERM -$gq_pid 2>/dev/null || kill -TERM $gq_pid' TERM
    wait $gq_pid 2>/dev/null
    gq_status=$?
    [ -n "$gq_stopped" ] || return $gq_status
    while wait $gq_pid 2>/dev/null; gq_status=$?; kill -0 $gq_pid 2>/dev/null; do :; done
    while kill -0 -$gq_pid 2>/dev/null; do sleep 0.1; done
    exit $gq_status
}

[ -z "$gq_check" ] || gq_run gq_check || exit 216
gq_run gq_command
