"""`octkeras audit`: the flaws of a data set, with no training."""

from pathlib import Path

from ..data.audit import Audit, audit_dataset
from ..data.readers import read_dataset


def audit(data: str | Path, *, label: str | None = None) -> Audit:
    """Read DATA and report its copies, leaks, shortcuts and unusable files. `label` names a table's label column."""
    return audit_dataset(read_dataset(Path(data), label))
