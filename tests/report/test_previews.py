import io
import re
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from generated_report import full_content
from PIL import Image

import octkeras
from octkeras.data.dataset import ImageRef
from octkeras.data.phantoms.drawing import draw_scan, random_eye
from octkeras.report.previews import previews_of_run
from octkeras.support.errors import UserError
from octkeras.web.answers import require_page_path


@pytest.fixture
def data(tmp_path):
    """More plain scans than a page shows, and one negative."""
    folder = tmp_path / "data" / "<i>CNV"
    folder.mkdir(parents=True)
    for number in range(30):
        scan = draw_scan(random_eye([], [number]), size=(128, 192))[0]
        Image.fromarray(255 - scan if number == 7 else scan).save(folder / f"{number}.png")
    return folder


def test_the_audits_page_shows_first_what_was_put_right(data, tmp_path):
    octkeras.audit(data.parent, report=tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text()
    supplied, prepared, *rest = (
        np.asarray(Image.open(io.BytesIO(b64decode(text)))) for text in re.findall(r'jpeg;base64,([^"]+)', page)
    )
    assert supplied.mean() > 128 > prepared.mean() and prepared.shape == (128, 384) and len(rest) == 46
    assert "Found 1 image in black on white" in page and "<i>CNV" not in page


def test_only_an_audits_page_is_replaced(data, tmp_path):
    for _ in range(2):
        octkeras.audit(data.parent, report=tmp_path / "audit.html")
    with pytest.raises(UserError, match="is no page of an audit"):
        octkeras.audit(data.parent, report=data / "0.png")


def test_a_pseudonymized_run_shows_no_scan(data):
    content = full_content()
    cases = [replace(case, images={"oct": ImageRef(data / "0.png")}) for case in content.scans.cases]
    content = replace(content, scans=replace(content.scans, cases=cases))
    assert len(previews_of_run(content)) == 6
    private = content.record.model_copy(update={"pseudonymized": True})
    assert previews_of_run(replace(content, record=private)) == []


def test_a_page_of_predictions_replaces_what_an_audits_page_would(tmp_path):
    (tmp_path / "empty.html").touch()
    require_page_path(tmp_path / "empty.html")
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "audit.html").write_text('<meta name="generator" content="octkeras audit">')
    for name in ("folder.html", "audit.html"):
        with pytest.raises(UserError, match="is no page of predictions"):
            require_page_path(tmp_path / name)
