"""Which unlabelled scans a job may learn from."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...data.audit.audit import Audit, audit_dataset
from ...data.audit.seen import SeenPatients, copies_among
from ...data.dataset import Case
from ...data.formats.images import Unreadable, digest
from ...data.readers.sources import Data, is_path, read_data
from ...data.readers.unlabelled import read_all_scans
from ...data.splits.splits import Split
from ...support.console import progress_bar, say
from ...support.errors import UserError
from ...support.wording import counted

_PREFIX = "unlabelled:/"  # keeps their ids and groups apart from those of DATA


def with_unlabelled(audit: Audit, source: Data | None, cache: Path) -> tuple[Audit, tuple[Case, ...]]:
    """The scans of `source`, and an audit that knows their images too. Any labels that they have are dropped."""
    if source is None:
        return audit, ()
    dataset = read_all_scans(Path(source).expanduser()) if is_path(source) else read_data(source, labelled=False)
    dataset = replace(dataset, cases=[replace(case, labels=None, split=None) for case in dataset.cases])
    with progress_bar("Checking the unlabelled images", len(dataset.cases)) as advance:
        theirs = audit_dataset(dataset, advance, cache)
    wanted = audit.dataset.modalities
    if len(wanted) == len(theirs.dataset.modalities) == 1 and theirs.colour == audit.colour:
        theirs = theirs.as_modality(wanted[0])
    elif theirs.dataset.modalities != wanted or theirs.colour != audit.colour:
        raise UserError("The unlabelled images are of another kind than DATA's. Give --unlabelled only of that kind.")
    for omission in theirs.dataset.omitted:
        say(f"--unlabelled: {omission}")
    links = _links_by_digest(audit)
    cases = []
    for case in theirs.dataset.cases:
        from_data = [name for image in theirs.digests_of([case]) for name in links[image]]
        cases.append(replace(case, id=_PREFIX + case.id, links=(*case.links, *from_data)))
    joined = replace(
        audit,
        groups=audit.groups | {_PREFIX + image: _PREFIX + group for image, group in theirs.groups.items()},
        linked=audit.linked | {_PREFIX + image: _PREFIX + group for image, group in theirs.linked.items()},
        digests=audit.digests | theirs.digests,
        signatures=audit.signatures | theirs.signatures,
        thumbnails=audit.thumbnails | theirs.thumbnails,
    )
    return joined, tuple(cases)


def _links_by_digest(audit: Audit) -> defaultdict[str, list[str]]:
    """The ids that DATA's rows give an image, with a label or without. A folder of the same images has none."""
    links = defaultdict[str, list[str]](list)
    for case in (*audit.dataset.cases, *audit.dataset.unlabelled):
        for ref in case.images.values() if case.patient or case.links else ():
            with suppress(Unreadable):  # no scan of the pool is that file, then
                links[audit.digests.get(ref) or digest(ref)] += filter(None, (case.patient, *case.links))
    return links


def usable_unlabelled(unlabelled: Sequence[Case], audit: Audit, split: Split) -> tuple[list[Case], str]:
    """The unlabelled scans that are of no test patient and no copy of a labelled one, and a note on the others."""
    barred = SeenPatients.of(audit, split.test).recognize(audit, unlabelled) if split.test else {}
    allowed, learned = [case for case in unlabelled if case.id not in barred], [*split.train, *split.validation]
    labelled = copies_among(audit, allowed, audit.digests_of(learned), audit.signatures_of(learned))
    usable = [case for case in allowed if case.id not in labelled]
    return usable, (
        f"Of {counted(len(unlabelled), 'unlabelled image')}, {len(barred):,} were left out as a "
        f"test patient's or a copy of one, and {len(labelled):,} as labelled already."
    )
