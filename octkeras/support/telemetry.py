"""Importing this turns off the usage reports of the libraries that we use. Exported models carry a copy of it.

Each library reads its variable once, when it starts. Child processes, such as Ray's workers, inherit them.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime, which would also store a device id in the home folder
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_XET_TELEMETRY_ENABLED"] = "0"  # the library that huggingface_hub downloads with
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
