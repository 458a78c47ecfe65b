import subprocess
import sys

from octkeras.support import notices

NOTICES = """WARNING: All log messages before absl::InitializeLog() is called are written to STDERR
I0000 00:00:1798901381.825983    6333 port.cc:153] oneDNN custom operations are on. You may see slightly different
E0000 cuda_platform.cc:57] failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: UNKNOWN ERROR (303)
=== Source Location Trace: ===
external/xla/xla/stream_executor/cuda/cuda_status.cc:50

"""
ERROR = "E0000 cuda_platform.cc:57] failed call to cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\n"


def written(script):
    start = f"import os\nfrom {notices.__name__} import without_notices\n"
    return subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True).stderr


def test_notices_are_dropped_and_errors_are_not_even_in_a_crash():
    script = f"with without_notices():\n    os.write(2, {(NOTICES + ERROR).encode()})\n"
    assert written(script + "os.write(2, b'ours')") == ERROR + "ours"
    assert written(script + "    os._exit(1)") == ERROR


def test_keras_starts_without_a_word():
    environment = "os.environ.update(TF_ENABLE_ONEDNN_OPTS='1', TF_CPP_MIN_LOG_LEVEL='2')\n"
    assert written(environment + "from octkeras.models.start import start_keras\nstart_keras()") == ""
