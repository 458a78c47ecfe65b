import configparser
import re

import pytest
from helpers import PROJECT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

VERSIONS = PROJECT.parent / "shared/kaggle-versions.txt"


@pytest.mark.skipif(not VERSIONS.exists(), reason="no list of Kaggle's packages")
def test_each_requirement_is_met_by_kaggles_image_or_else_is_in_the_bundle():
    setup = configparser.ConfigParser()
    setup.read(PROJECT / "setup.cfg")
    pins = {canonicalize_name(name): pin for name, pin in re.findall(r"^([\w.-]+)==(\S+)", VERSIONS.read_text(), re.M)}
    bundled = re.findall(
        r"[\w-]+", (PROJECT / "Makefile").read_text().partition("pip download")[2].partition("done")[0]
    )
    for requirement in map(Requirement, setup["options"]["install_requires"].split()):
        name = canonicalize_name(requirement.name)
        assert pins[name] in requirement.specifier if name in pins else name in bundled, requirement
