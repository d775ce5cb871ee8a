"""The program of one task of a submitit job."""

import os
import sys

from submitit.core.submission import process_job
from submitit.helpers import TorchDistributedEnvironment

_export = TorchDistributedEnvironment.export
_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")


def export_own_gpu(
    self: TorchDistributedEnvironment, set_cuda_visible_devices: bool = True, overwrite: bool = False
) -> TorchDistributedEnvironment:
    """submitit gives rank 0 GPU 0. Slurm hides the other jobs' GPUs, but here that would be somebody else's."""
    _export(self, set_cuda_visible_devices=False, overwrite=overwrite)
    if set_cuda_visible_devices:
        own = _GPUS[self.local_rank] if self.local_rank < len(_GPUS) else ""
        os.environ["CUDA_VISIBLE_DEVICES"] = own
    return self


if __name__ == "__main__":
    TorchDistributedEnvironment.export = export_own_gpu  # type: ignore[method-assign]
    process_job(sys.argv[1])
