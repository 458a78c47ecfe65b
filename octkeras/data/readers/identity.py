"""Patients, eyes and visits for scans that come with no manifest."""

from collections.abc import Sequence

from ..dataset import Case
from .clues import with_names
from .infer.names import infer_names


def with_identities(cases: Sequence[Case]) -> list[Case]:
    """The cases, with the facts that their paths show. What a table or a header gave stays."""
    return with_names(cases, infer_names(cases))
