"""Whether the output of a failed job shows that it died for want of GPU memory."""

import re

_MESSAGE = re.compile(
    rb"(?:CUDA|HIP)(?: error:| failure \d*:?| runtime error \(2\) ?:)? '?out of memory"  # PyTorch, NCCL
    rb"|(?:torch\.(?:cuda\.)?|cupy\.cuda\.memory\.)OutOfMemoryError"
    rb"|OOM when allocating|ran out of memory trying to allocate|ResourceExhaustedError"  # TensorFlow
    rb"|RESOURCE_EXHAUSTED:.{0,200}(?:out of memory|allocat)"  # JAX; gRPC uses the word for quotas
    rb"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory"
    rb"|(?:cuda|hip|gpuassert).{0,120}out of memory"
    rb"|(?:CUBLAS|CUDNN|CUSPARSE|CUSOLVER|HIPBLAS)_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED"
    rb"|Free memory on device.{0,120}is less than desired|No available memory for the cache blocks"  # vLLM
    rb"|larger than the available KV cache memory|Error in memory profiling"
    rb"|Not enough memory\. Please try to increase --mem-fraction-static"  # SGLang
    rb"|Failed to CUDA calloc|DEVICE_ALLOCATION_FAILED"  # NCCL, cuDNN 9
    rb"|ErrorOutOfDeviceMemory|VK_ERROR_OUT_OF_DEVICE_MEMORY|HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    re.IGNORECASE,
)
# A broken installation gives these too.
_VAGUE_MESSAGE = re.compile(
    rb"(?:CUBLAS|CUDNN)_STATUS_NOT_INITIALIZED|unable to find an engine|DNN library initialization failed"
    rb"|Dst tensor is not initialized|Failed to allocate memory for requested buffer",
    re.IGNORECASE,
)
_ONLY_A_WARNING = b"not a failure"  # TensorFlow's words

# The last line of a Python traceback, perhaps behind the name of a rank or a worker.
_EXCEPTION = re.compile(rb"(?:[\[(][^\])]{1,60}[\])]:? *)*((?:\w+\.)*\w*(?:Error|Exception)(?::.*|\s*$))")
_CHAINED = re.compile(rb"During handling of the above|was the direct cause|Exception ignored")
# What launchers, workers and other ranks report when one process has died.
_AFTERMATH = re.compile(
    rb"process|child|worker|engine|rank|\bray\b|actor\b|signal|exit|kill|nccl|gloo|torch\.distributed|cuda|cudnn|cublas"
    rb"|connection|BrokenPipe|EOFError|Timeout|Cancelled|trials? did not complete",
    re.IGNORECASE,
)
_OWN_BUG = re.compile(rb"(?:Key|Index|Name|Type|Attribute|ZeroDivision|FileNotFound|ModuleNotFound)Error")


def died_of_it(output: bytes, *, nearly_full: bool) -> bool:
    """A job may recover, as a batch-size finder does. So the message counts only if no other error follows it."""
    verdict = is_chained = False
    for line in output.splitlines():
        if _MESSAGE.search(line) or (nearly_full and _VAGUE_MESSAGE.search(line)):
            verdict, is_chained = verdict or _ONLY_A_WARNING not in line, False
        elif verdict and _CHAINED.search(line):
            is_chained = True
        elif verdict and (error := _EXCEPTION.match(line)):
            is_aftermath = bool(_AFTERMATH.search(error[1])) and not _OWN_BUG.match(error[1])
            verdict, is_chained = is_chained or is_aftermath, False
    return verdict
