"""`octkeras audit`: the flaws of a data set, with no training."""

from ..data.audit.audit import Audit, audit_dataset
from ..data.readers.sources import Data, read_data


def audit(data: Data, *, label: str | None = None) -> Audit:
    """Read a data set, and find its copies, leaks, shortcuts and unusable files. It changes no file.

    Args:
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest.
        label: The table's column to predict.

    Returns:
        The audit. Its `summary()` has the counts, how the data was read, and the findings.

    Example:
        >>> octkeras.audit("scans").summary()["findings"]
    """
    return audit_dataset(read_data(data, label))
