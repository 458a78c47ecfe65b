from reader_files import text, tree

from octkeras.data.dataset import Case, ImageRef
from octkeras.data.readers import read


def test_one_entry_in_the_table_adds_a_reader(tmp_path, monkeypatch):
    pictures = tree(tmp_path / "elsewhere", "a.png", "b.png")

    def reader(path, modality):
        return [Case(name, {modality: ImageRef(pictures / f"{name}.png")}, (name,)) for name in "ab"], ()

    monkeypatch.setitem(read.READERS, ".zip", reader)
    archive = text(tmp_path / "data" / "set.ZIP", "")
    for data in (archive, archive.parent, text(tmp_path / "set.yaml", "root: data/set.ZIP")):
        assert read.read_dataset(data).classes == ("a", "b")
