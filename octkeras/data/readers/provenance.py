"""How the data was read: where its labels, patients, eyes, volumes and split came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...support.grouping import grouped
from ...tasks.task import joined_labels
from ..dataset import Case, Dataset, Origin

_FACTS = {
    "labels": "labels",
    "patient": "patients",
    "eye": "eyes",
    "visit": "visits",
    "volume": "volumes",
    "position": "order",
    "split": "split",
}
_EXPECTED = ("labels", "patients", "eyes", "volumes")  # that they are absent is worth a line
_OWN_FILE = Origin("the files themselves")


@dataclass(frozen=True)
class FactSource:
    """Where one kind of fact came from, for how many images, with an example."""

    fact: str  # labels, patients, eyes, visits, volumes, order or split
    kind: str  # safe to share: it holds none of the user's text
    detail: str
    images: int
    example: str


def provenance(cases: Sequence[Case]) -> list[FactSource]:
    """One entry for each fact and each place that it came from."""
    sources = []
    for field, fact in _FACTS.items():
        known = (case for case in cases if getattr(case, field) is not None)
        for origin, members in grouped((case.origins.get(field, _OWN_FILE), case) for case in known).items():
            case = next((case for case in members if getattr(case, field)), members[0])
            value = joined_labels(case.labels) if field == "labels" else getattr(case, field)
            sources.append(FactSource(fact, origin.kind, str(origin), len(members), f"{case.id} -> {value}"))
    return sources


def how_it_was_read(dataset: Dataset) -> Iterator[str]:
    """The lines with which `audit` and training begin."""
    yield f"Read '{dataset.source.name}' like this:"
    yield from where_facts_came_from(dataset.cases, _EXPECTED)
    yield from (f"  {note}" for note in dataset.notes)


def where_facts_came_from(cases: Sequence[Case], expected: Sequence[str] = ()) -> Iterator[str]:
    """From cases to a line for each source of a fact, and for each `expected` fact that is absent."""
    sources, total = provenance(cases), len(cases)
    for fact in _FACTS.values():
        own = [source for source in sources if source.fact == fact]
        for source in own:
            share = "" if source.images == total else f", for {source.images:,} of {total:,} images"
            yield f"  {fact:<9} from {source.detail}{share} ({source.example})"
        if not own and fact in expected:
            yield f"  {fact:<9} none found"
