"""`.ci/check-wheel` also runs this with Kaggle's chardet, so it needs no fixture of ours."""

from pathlib import Path

import chardet
import pytest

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
def test_a_table_is_read_rightly_or_refused(encoding, label):
    text = "image;label\n" + "".join(f"scans/{n}.png;{label if n % 2 else 'normal'}\n" for n in range(8))
    content = text.encode(encoding)
    try:
        assert content.decode(encoding_of(Path("t.csv"), content)) == text
    except UserError as error:
        assert chardet.__version__.startswith("5") and (encoding, label) in READ_OR_REFUSED
        assert "Save it as CSV UTF-8" in str(error)


def test_binary_data_is_no_text():
    assert encoding_of(Path("t.csv"), b"image,label\na.png,x\n" + bytes(4000)) is None
