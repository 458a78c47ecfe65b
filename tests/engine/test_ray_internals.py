"""The private names of Ray that engine/executors/ray_internals.py rests on.

Ray's source is read, not imported: an import here would come before the variable that keeps it on loopback.
"""

import ast
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="no Ray: install octkeras with its `ray` extra")
CHANGED = "Ray has changed this. Mend octkeras/engine/executors/ray_internals.py before anything starts a local Ray."


def private_module(name):
    path = Path(find_spec("ray").origin).parent / "_private" / f"{name}.py"
    assert path.is_file(), CHANGED
    return ast.parse(path.read_bytes())


def definition(parent, name):
    found = [node for node in parent.body if getattr(node, "name", None) == name]
    assert found, f"There is no {name}. {CHANGED}"
    return found[-1]


def test_a_node_starts_its_dashboard_only_in_the_method_that_we_replace():
    node = definition(private_module("node"), "Node")
    whole, method = ast.unparse(node), ast.unparse(definition(node, "start_api_server"))
    assert "self.start_api_server(" in whole, CHANGED
    assert whole.count("services.start_api_server(") == method.count("services.start_api_server(") == 1, CHANGED


def test_init_takes_the_address_to_listen_on():
    assert "'_node_ip_address'" in ast.unparse(definition(private_module("worker"), "init")), CHANGED


def test_the_variable_that_keeps_ray_on_loopback_is_still_read():
    assert "'RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER'" in ast.unparse(private_module("ray_constants")), CHANGED
