"""Reads an `#SBATCH` script into its jobs."""

from collections.abc import Mapping

from gpuqueue.jobfiles.jobfile import JobFile
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.options import Options


def read_sbatch(source: Source, name: str, options: Options, env: Mapping[str, str]) -> JobFile | None:
    """None if it has no directives. It evaluates nothing and opens no file, since the daemon calls it too."""
    if not source.text.startswith("#SBATCH") and "\n#SBATCH" not in source.text:
        return None
    # Only now, so that a plain list does not wait for them.
    from gpuqueue.jobfiles.sbatch.directives import read_directives
    from gpuqueue.jobfiles.sbatch.handover import hand_over
    from gpuqueue.jobfiles.sbatch.jobs import make_jobs

    directives = read_directives(source, lenient=bool(options.get("slurm")))
    if directives and options.get("slurm"):
        return hand_over(directives, options)
    return make_jobs(directives, name, options, env) if directives else None
