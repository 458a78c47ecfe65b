"""`.ci/check-wheel` also runs this with Kaggle's chardet, so it needs no fixture of ours."""

import chardet
import pytest
from reader_files import text, tree

from octkeras.data.readers.read import read_dataset
from octkeras.support.encodings import encoding_of
from octkeras.support.errors import UserError

ALWAYS_READ = [
    *((encoding, "Ödem") for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
    *(("utf-8", "é"), ("cp1251", "Макулярный отёк"), ("cp1253", "οίδημα ωχράς"), ("cp949", "황반부종")),
]
READ_OR_REFUSED = [
    *(("cp1252", "œdème"), ("cp1250", "obrzęk plamki"), ("cp1250", "věkem podmíněná"), ("cp1254", "yaşa bağlı")),  # noqa: RUF001
    *(("cp1257", "geltonosios dėmės"), ("cp1256", "وذمة البقعة"), ("cp932", "加齢黄斑変性のドルーゼン")),
    *(("gbk", "糖尿病性黄斑水肿"), ("big5", "糖尿病黃斑水腫")),
]


@pytest.mark.parametrize(("encoding", "label"), ALWAYS_READ + READ_OR_REFUSED)
def test_a_table_is_read_rightly_or_refused(tmp_path, encoding, label):
    rows = [f"scans/{n}.png;{label if n % 2 else 'normal'}" for n in range(8)]
    tree(tmp_path, *(row.partition(";")[0] for row in rows))
    try:
        assert label in read_dataset(text(tmp_path / "t.csv", "image;label", *rows, encoding=encoding)).classes
    except UserError as error:
        assert chardet.__version__.startswith("5") and (encoding, label) in READ_OR_REFUSED
        assert "Save it as CSV UTF-8" in str(error)


def test_notes_in_an_unknown_code_page_stop_nothing(tmp_path):
    text(tree(tmp_path, "CNV/a.png", "DME/b.png") / "notes.txt", "obrzęk plamki, 2024", encoding="cp1250")
    assert read_dataset(tmp_path).classes == ("CNV", "DME")


@pytest.mark.parametrize("name", ["Muñoz", "Ödem", "Åsa", "Zoé"])
def test_a_lone_accent_among_much_ascii_is_a_latin_letter(name):
    rows = "".join(f"scans/patient {n}.png,DME,{name},2027-01-12T14:02:11+00:00\n" for n in range(9))
    content = f"image,label,by\n{rows}".encode("cp1252")
    assert name in content.decode(encoding_of(content)[0])


def test_binary_data_is_no_text():
    assert encoding_of(b"image,label\na.png,x\n" + bytes(4000))[0] is None
