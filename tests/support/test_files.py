import pytest

from octkeras.support import files


def test_a_failed_rename_names_the_real_file(tmp_path):
    (tmp_path / "table.csv").mkdir()
    with pytest.raises(OSError) as raised:
        files.write(tmp_path / "table.csv", "text")
    assert raised.value.filename == str(tmp_path / "table.csv") and len(list(tmp_path.iterdir())) == 1
