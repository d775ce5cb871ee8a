"""Which commands need the same GPU memory, judged from their text alone."""

import hashlib
import re
from dataclasses import replace
from functools import lru_cache

from gpuqueue.model.job import Job
from gpuqueue.model.request import LOCAL
from gpuqueue.model.text import word_set
from gpuqueue.model.usage_record import Signature

_LONGEST = 8192
_WORD = re.compile(r"""(?:[^\s'";&|]|'[^']*'|"[^"]*")+""")
_OUTPUT = re.compile(r"""(?:\d|&)?>>?&? *(?:[^\s'";&|]|'[^']*'|"[^"]*")+|\|&? *tee\b[^;&|\n]*""")
_COMMENT = re.compile(r"""\s#[^'"\n]*$""", re.MULTILINE)
_SHELL_VARIABLE = re.compile(r"""(?:^|(?<=[;\n]))\s*(\w+)=(?:[^\s'";]|'[^']*'|"[^"]*")*[ \t]*(?=[;\n])""")
_CONFIG_KEY = re.compile(r"[A-Z][A-Z_.]+")  # as in `SOLVER.BASE_LR 0.01`
_NUMBER = r"\d+(?:\.\d+)?(?:e-?\d+)?"
# As in `configs/resnet_lr0.01_seed3.yaml`.
_EMBEDDED = re.compile(rf"(?<![a-z])(seed|lr|fold)[-_=]?{_NUMBER}", re.IGNORECASE)


# The words of which arguments' names are made.
_SIZES = word_set(
    "arch backbone batch beams bs bsz channels context depth dim heads height hidden horizon layers len "
    "length model net res resolution seq size tokens width"
)
_HARMLESS = word_set("fold folds kfold lr port seed seeds")
_OUTPUTS = word_set(
    "comment exp experiment log logdir logging logs o out outdir outfile output outputs result results "
    "run save savedir tag tensorboard wandb work workdir"
)
_PLACES = word_set("dir directory file folder group hydra id name path prefix project root to")


@lru_cache(maxsize=4096)
def _parts(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_size(name: str) -> bool:
    return bool(_parts(name) & _SIZES)


def is_numeric(value: str) -> bool:
    return re.fullmatch(rf"-?\.?{_NUMBER}", value, re.IGNORECASE) is not None


@lru_cache(maxsize=4096)
def _is_harmless(name: str) -> bool:
    parts = _parts(name)
    if parts & _HARMLESS or {"learning", "rate"} <= parts or {"random", "state"} <= parts:
        return not is_size(name)
    # A bare `--experiment` or `--run` usually picks what to run.
    return (
        bool(parts & _OUTPUTS) and parts <= _OUTPUTS | _PLACES and not parts <= {"exp", "experiment", "run"}
    )


@lru_cache(maxsize=4096)
def signature(command: str, cwd: str, gpus: int) -> Signature:
    if len(command) > _LONGEST:
        return Signature(hashlib.sha256(f"{gpus} {cwd} {command}".encode(errors="replace")).hexdigest(), ())
    text = _OUTPUT.sub(" ", _COMMENT.sub("", command.replace("\\\n", "")))
    # A shell variable reaches the program only where it is used, and there it has been filled in.
    text = _SHELL_VARIABLE.sub(lambda m: m[0] if re.search(rf"\$\{{?{m[1]}\b", command) else "", text)
    words = [word.replace("'", "").replace('"', "") for word in _WORD.findall(text)]
    program = next(
        (word for word in words if word.endswith((".py", ".sh")) and "=" not in word),
        next((word for word in words if "=" not in word), ""),
    )
    arguments: dict[str, str] = {}
    position = 0
    while words:
        word = words.pop(0)
        if re.match(r"[-+]*[A-Za-z_][\w./-]*=", word):
            name, _, value = word.partition("=")
        elif re.match(r"--?[A-Za-z]", word) or (_CONFIG_KEY.fullmatch(word) and _is_harmless(word)):
            has_value = words and words[0] != program and not re.match(r"--?[A-Za-z]", words[0])
            name, value = word, words.pop(0) if has_value else ""
        else:
            position += 1
            name, value = f"#{position}", word
        if not _is_harmless(name):
            value = _EMBEDDED.sub(r"\1", value)
            arguments[name] = f"{arguments[name]} {value}" if name in arguments else value
    return Signature(f"{gpus}:{cwd}:{_EMBEDDED.sub('', program)}", tuple(sorted(arguments.items())))


def signature_of(job: Job) -> Signature:
    """Another back end has other GPUs, so its runs are kept apart from this machine's."""
    like = signature(job.expanded, job.cwd, job.request.gpus)
    if job.request.backend == LOCAL:
        return like
    return replace(like, program=f"{job.request.backend}:{like.program}")
