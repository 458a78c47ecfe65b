"""`help()` is the manual of the Python API."""

import inspect
import pydoc
import re
from typing import get_args

import pytest

import octkeras


@pytest.mark.parametrize("name", [name for name in dir(octkeras) if name not in ("Run", "UserError")])
def test_help_explains_every_argument_and_shows_a_call(name):
    function = getattr(octkeras, name)
    text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    expected = set()
    for parameter in inspect.signature(function).parameters.values():
        shared = getattr(next(iter(get_args(parameter.annotation)), None), "__annotations__", [parameter.name])
        expected |= set(shared) if parameter.kind == parameter.VAR_KEYWORD else {parameter.name}
    assert expected <= set(re.findall(r"^[ |]+\**(\w+): \S", text, re.MULTILINE))
    assert re.search(rf">>> .*octkeras\.{name}\(", text)
