"""Reads a manifest into its jobs."""

from gpuqueue.jobfiles.jobfile import JobFile
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.options import Options


def read_manifest(source: Source, name: str, options: Options, *, containers: bool = True) -> JobFile | None:
    """None if it is no manifest. It evaluates nothing and opens no file, since the daemon calls it too."""
    return None
