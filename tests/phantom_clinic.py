"""A clinic's spreadsheet of phantoms, whose oedema comes and goes from visit to visit."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import openpyxl
from PIL import Image

from octkeras.data.phantoms.drawing import draw_scan, random_eye

HEADER = ("Image", "Patient", "Eye", "Date", "Age", "Sex", "HbA1c", "Acuity", "Thickness", "Diagnosis", "Resident")


def visits_of(patient, visits, size):
    """Each visit's pixels, and its row but for the image. Acuity falls with the oedema and with age."""
    random, eye = np.random.default_rng([patient, 1]), random_eye(["DME"], (patient, 0))
    age, sex, first = int(random.integers(45, 86)), str(random.choice(["F", "M"])), int(random.integers(300))
    for visit in range(visits):
        severity = random.uniform(0.4, 1) * (random.random() < 0.55)
        lesions = {"DME": replace(eye.lesions["DME"], severity=severity)} if severity else {}
        pixels, _ = draw_scan(replace(eye, lesions=lesions), visit, size)
        hba1c = round(random.normal(7.5, 1), 1) if random.random() < 0.9 else None
        acuity = round(86 - 30 * severity - 0.4 * (age - 45) + random.normal(0, 3))
        thickness = round(270 + 160 * severity + random.normal(0, 45))
        diagnoses = ("DME", "NORMAL") if severity else ("NORMAL", "DME")
        resident, day = diagnoses[random.random() < 0.15], date(2024, 1, 1) + timedelta(first + 90 * visit)
        yield pixels, [patient, eye.side, day, age, sex, hba1c, acuity, thickness, diagnoses[0], resident]


def write_clinic(table, patients, visits, size, columns=None):
    """Write the workbook `table` with the first `columns`, and its scans in a folder of the same name."""
    folder, book = table.with_suffix(""), openpyxl.Workbook()
    folder.mkdir()
    book.active.append(HEADER[:columns])
    for patient in patients:
        for visit, (pixels, row) in enumerate(visits_of(patient, visits, size)):
            name = f"{folder.name}/{patient}-{visit + 1}.png"
            Image.fromarray(pixels).save(table.parent / name)
            book.active.append([name, *row][:columns])
    book.save(table)
