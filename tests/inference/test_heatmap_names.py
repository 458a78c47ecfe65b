import shutil

import octkeras
from octkeras.inference.heatmap_names import map_names


def test_no_two_images_share_a_heat_map(tuned, scans, tmp_path):
    names = ["a:b.jpg", "a/b.jpg", "a_b.jpg", "A/B.jpg", "x" * 246 + ".jpg", "é" * 123 + ".jpg", "é" * 123 + "1.jpg"]
    for name in names:
        (tmp_path / "new" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(min(scans.glob("CNV/*")), tmp_path / "new" / name)
    rows = octkeras.predict(tuned, tmp_path / "new", heatmaps=tmp_path / "maps")
    assert len({str(path).casefold() for path in tmp_path.glob("maps/**/*.png")}) == len(rows) > 5


def test_a_heat_map_keeps_an_ordinary_name_and_stays_in_its_folder():
    assert map_names(["CNV/a.jpg", "v.tif#2", "../b.jpg", "C:/c.jpg"]) == [
        "CNV/a.jpg",
        "v.tif#2",
        "_up_/b.jpg",
        "C/c.jpg",
    ]
    alike = ["/x/a.jpg", "x/a.jpg", "../a.jpg", "_up_/a.jpg", "x\\a.jpg", "b", "b.png/c"]
    names = map_names(alike)
    assert len(set(names)) == len(alike) and "b" not in names
