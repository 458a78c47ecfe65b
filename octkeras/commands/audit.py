"""`octkeras audit`: the flaws of a data set, with no training."""

from pathlib import Path

from ..data.audit.audit import Audit, audit_dataset
from ..data.readers.unlabelled import read_with_any_labels


def audit(data: str | Path, *, label: str | None = None) -> Audit:
    """Read a data set, and find its copies, leaks, shortcuts and unusable files. It changes no file.

    Args:
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest.
        label: The table's column to predict.

    Returns:
        The audit. Its `summary()` has the counts, how the data was read, and the findings.

    Example:
        >>> octkeras.audit("scans").summary()["findings"]
    """
    return audit_dataset(read_with_any_labels(Path(data), label))
