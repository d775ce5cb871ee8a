"""Reads an `#SBATCH` script into its jobs."""

from collections.abc import Mapping

from gpuqueue.jobfiles.jobfile import JobFile
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.options import Options


def read_sbatch(source: Source, name: str, options: Options, env: Mapping[str, str]) -> JobFile | None:
    """None if it has no directives. It evaluates nothing and opens no file, since the daemon calls it too."""
    return None
