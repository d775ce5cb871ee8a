"""The programs and variables that have a meaning to the reader."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CARD_LISTS = _names("CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL")
DEVICE_VARIABLES = CARD_LISTS | {"CUDA_DEVICE_ORDER"}
# A pattern for the variables that activating an environment is expected to change.
TOOLCHAIN = r"(\w*LIBRARY_|PYTHON|C|MAN)?PATH|(CUDA|ROCM|CONDA|MAMBA|VIRTUAL)_\w+"

DECLARING = _names("export declare typeset readonly local unset")
ASSIGNING = DECLARING | _names("= let read mapfile readarray getopts")
MOVING = _names("cd pushd popd")
SOURCING = _names("source .")
CONDAS = _names("conda mamba micromamba")
MODULES = _names("module ml")
SETTING = _names("set shopt umask ulimit alias unalias shift")
TESTING = _names("[ [[ test true false :")
JUMPING = _names("exit return break continue")
CHATTER = _names("echo printf sleep date")

# When one of these fails, that is an answer, or there was nothing to do.
MAY_FAIL = _names(
    "[ [[ test let read grep diff cmp pgrep kill pkill killall rm rmdir mkdir which command type"
)

FILTERS = _names("tr cut rev sort uniq shuf wc head tail sed awk")
# What these print depends neither on an activated environment nor, unless a filter is given one, on a file.
SELF_CONTAINED = (CHATTER | TESTING | FILTERS) | _names(
    "= let pwd seq expr bc hostname whoami id uname nproc uuidgen basename dirname"
)
THROTTLING = SELF_CONTAINED | _names("wait jobs grep")
READERS = _names("cat ls grep stat realpath readlink jq nvidia-smi rocm-smi")
LOOKUPS = _names("command type which hash")
# These need no GPU, and an activated environment does not change them.
TOOLS = SELF_CONTAINED | READERS | _names("cd find tee paste git mktemp kill disown wait")

LIGHT = TOOLS | ASSIGNING | JUMPING | {"mkdir"}
# Evaluating these once more, or sooner than bash would, does no harm.
HARMLESS = (TOOLS | LOOKUPS) - _names("find sleep tee mktemp kill disown wait")
# And these give the same answer each time.
REPEATABLE = SELF_CONTAINED - _names("date shuf uuidgen sleep")
GPU_TOOLS = _names("nvidia-smi rocm-smi")
PRINTERS = CHATTER | FILTERS | _names(": [ test cat ls grep pwd hostname whoami tee")

FILE_TOOLS = _names(
    "rm rmdir mv cp ln tar zip unzip gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd pigz 7z unrar rsync scp"
    " chmod chown chgrp truncate wget"
)
INSTALLERS = CONDAS | _names("pip pip3 uv poetry")
SHELLS = _names("sh bash dash zsh ksh")
MULTIPLEXERS = _names("tmux screen")
MONITORS = _names("watch top htop nvtop nvitop")

LAUNCHERS = _names("torchrun accelerate deepspeed")
LAUNCHER_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
DETACHERS = _names("nohup setsid")
WRAPPERS = (DETACHERS | CONDAS) | _names(
    "env time timeout nice ionice stdbuf taskset numactl exec uv poetry pixi"
)

KEYWORDS = _names("if then elif else fi for while until select do done in case esac function coproc")
SETTING_UP = ASSIGNING | MOVING | SOURCING | MODULES | SETTING | _names("mkdir deactivate eval")
# A line that starts with one of these may be more than an ordinary job.
NOT_PLAIN = (
    INSTALLERS | MULTIPLEXERS | KEYWORDS | SETTING_UP | JUMPING | FILE_TOOLS | MONITORS | LAUNCHERS | WRAPPERS
) | _names("trap wait disown kill tail sed find git nvidia-smi")
