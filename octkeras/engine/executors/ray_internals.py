"""All that we use of Ray's private API. tests/engine/test_ray_internals.py fails if Ray changes any of it."""

import os
from typing import Any


def start_on_loopback(**options: Any) -> None:
    """A Ray for this machine alone, with no dashboard process.

    Even with statistics off, that process asks the cloud providers' metadata addresses, and no option stops it.
    """
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # it means loopback on Linux too; Ray reads it on import
    try:
        import ray
        from ray._private.node import Node

        start_dashboard, Node.start_api_server = Node.start_api_server, _start_nothing
        try:
            ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **options)
        finally:
            Node.start_api_server = start_dashboard
    finally:
        del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]


def _start_nothing(*arguments: Any, **options: Any) -> None:
    pass
