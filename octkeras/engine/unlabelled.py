"""Which unlabelled scans a job may learn from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.audit.audit import Audit, audit_dataset
from ..data.audit.copies import copies_of
from ..data.dataset import Case
from ..data.names import loose_id
from ..data.readers.sources import Data, is_path, read_data
from ..data.readers.unlabelled import read_all_scans
from ..data.splits.splits import Split
from ..support.console import counting, say
from ..support.errors import UserError
from ..support.wording import counted

_PREFIX = "unlabelled:"  # keeps their ids and groups apart from those of DATA


def with_unlabelled(audit: Audit, source: Data | None) -> tuple[Audit, tuple[Case, ...]]:
    """The scans of `source`, and an audit that knows their images too. Any labels that they have are dropped."""
    if source is None:
        return audit, ()
    dataset = read_all_scans(Path(source).expanduser()) if is_path(source) else read_data(source, labelled=False)
    dataset = replace(dataset, cases=[replace(case, labels=None, split=None) for case in dataset.cases])
    with counting("Checking the unlabelled images", len(dataset.cases)) as advance:
        theirs = audit_dataset(dataset, advance)
    wanted = audit.dataset.modalities
    if len(wanted) == len(theirs.dataset.modalities) == 1 and theirs.colour == audit.colour:
        theirs = theirs.as_modality(wanted[0])
    elif theirs.dataset.modalities != wanted or theirs.colour != audit.colour:
        raise UserError("The unlabelled images are of another kind than DATA's. Give --unlabelled only of that kind.")
    for omission in theirs.dataset.omitted:
        say(f"--unlabelled: {omission}")
    groups = {_PREFIX + image: _PREFIX + group for image, group in theirs.groups.items()}
    joined = replace(
        audit,
        groups=audit.groups | groups,
        digests=audit.digests | theirs.digests,
        signatures=audit.signatures | theirs.signatures,
    )
    return joined, tuple(replace(case, id=_PREFIX + case.id) for case in theirs.dataset.cases)


def usable_unlabelled(unlabelled: Sequence[Case], audit: Audit, split: Split) -> tuple[list[Case], str]:
    """Those that are of no test patient and no copy of a labelled scan, and a sentence that counts the others."""
    tested = {audit.groups[case.id] for case in split.test}
    # A test patient's scan may be in DATA and in no part of the split.
    off_limits = [case for case in audit.dataset.cases if audit.groups[case.id] in tested]
    names = {name for case in off_limits for name in _names(case)}
    copied = _copies(unlabelled, off_limits, audit)
    barred = {audit.groups[case.id] for case in unlabelled if case.id in copied or _names(case) & names}
    allowed = [case for case in unlabelled if audit.groups[case.id] not in barred]
    labelled = _copies(allowed, [*split.train, *split.validation], audit)
    usable = [case for case in allowed if case.id not in labelled]
    return usable, (
        f"Of {counted(len(unlabelled), 'unlabelled image')}, {len(unlabelled) - len(allowed):,} were left out as a "
        f"test patient's or a copy of one, and {len(labelled):,} as labelled already."
    )


def _names(case: Case) -> set[str]:
    return {loose_id(name) for name in (case.patient, case.volume, *case.links) if name}


def _copies(cases: Sequence[Case], originals: Sequence[Case], audit: Audit) -> set[str]:
    if not cases or not originals:
        return set()
    digests = {audit.digests[ref] for case in originals for ref in case.images.values()}
    alike = copies_of(audit.signatures_of(originals), audit.signatures_of(cases)).reshape(len(cases), -1).any(axis=1)
    same = [any(audit.digests[ref] in digests for ref in case.images.values()) for case in cases]
    return {case.id for case, copy in zip(cases, np.logical_or(alike, same), strict=True) if copy}
