"""`octkeras audit`: the flaws of a data set, with no training."""

from collections.abc import Sequence
from pathlib import Path

from ..data.audit.audit import Audit, audit_dataset
from ..data.readers.manifest import write_manifest
from ..data.readers.sources import Data, is_path, read_data
from ..data.readers.unlabelled import read_with_any_labels
from ..engine.plan.options import names
from ..engine.plan.records import records_for
from ..support.errors import UserError


def audit(
    data: Data,
    *,
    label: str | None = None,
    regression: bool = False,
    covariates: Sequence[str] | None = None,
    report: str | Path | None = None,
    manifest: str | Path | None = None,
) -> Audit:
    """Read a data set, and find its copies, leaks, shortcuts and unusable files. It changes none of them.

    Args:
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest.
        label: The table's column to predict.
        regression: That column holds a number, and no class.
        covariates: Columns of the table that a model is to read, to check for one that gives the label away.
        report: An HTML file to write, with the findings and some scans beside what the default model sees of them.
        manifest: A new YAML file for how the data was read. Correct it, and give it as `data`.

    Returns:
        The audit. Its `summary()` has the counts, how the data was read, and the findings.

    Example:
        >>> octkeras.audit("scans").summary()["findings"]
    """
    if is_path(data):
        dataset, inferred, _ = read_with_any_labels(Path(data), label, regression)
        if manifest is not None:
            write_manifest(Path(manifest).expanduser(), inferred)
    elif manifest is None:
        dataset = read_data(data, label, regression=regression)
    else:
        raise UserError("A manifest describes files. Save the DataFrame as CSV, and audit that.")

    def audited() -> Audit:
        return records_for(names(covariates), audit_dataset(dataset), pseudonymize=False)[1]

    if report is None:
        return audited()
    from ..report.audit_page import require_replaceable, write_audit_page  # only a page needs Jinja

    page = Path(report).expanduser()
    require_replaceable(page)
    result = audited()
    write_audit_page(page, result)
    return result
