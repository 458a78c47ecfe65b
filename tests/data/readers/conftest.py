import pytest

from octkeras.data.readers import read
from octkeras.data.readers.manifest import write_manifest


@pytest.fixture(scope="module", autouse=True)
def through_a_written_manifest(tmp_path_factory):
    """Whatever a test in this folder reads is read again from its written manifest, and must come out the same."""
    path, reading_of = tmp_path_factory.mktemp("written") / "data.yaml", read.reading_of

    def twice(source, label=None, *, labelled=True, regression=False):
        first = reading_of(source, label, labelled=labelled, regression=regression)
        path.unlink(missing_ok=True)
        write_manifest(path, first.manifest)
        again = reading_of(path, labelled=labelled)
        for fact in ("cases", "task", "healthy", "known_flaws", "synthetic"):
            assert getattr(again.dataset, fact) == getattr(first.dataset, fact), path.read_text(encoding="utf-8")
        assert again.manifest.parts == first.manifest.parts
        return first

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read, "reading_of", twice)
        yield
