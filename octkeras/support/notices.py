"""Keeping TensorFlow's start-up notices off standard error, and nothing else.

Its C++ writes them before it reads TF_CPP_MIN_LOG_LEVEL. So they are filtered, by this file in a process of its own,
which also passes on the last words of a start that crashes.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_NOTICE = re.compile(
    rb"before absl::InitializeLog\(\)|oneDNN custom operations are on"
    rb"|failed call to cuInit: .*(\(303\)|CUDA_ERROR_NO_DEVICE)"  # no NVIDIA driver, or no card
    rb"|^=== Source Location Trace|^\S+cuda_status\.cc:\d+\s*$|^\s*$"
)


@contextmanager
def without_notices() -> Iterator[None]:
    """A block in which TensorFlow's known notices are filtered out of standard error."""
    sys.stderr.flush()
    reading, writing = os.pipe()
    filtering = subprocess.Popen([sys.executable, "-I", __file__], stdin=reading, start_new_session=True)
    original = os.dup(2)
    os.dup2(writing, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        for descriptor in (reading, writing, original):
            os.close(descriptor)
        with suppress(subprocess.TimeoutExpired):  # a process that was started meanwhile may hold the pipe
            filtering.wait(5)


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if not _NOTICE.search(line):
            os.write(2, line)
