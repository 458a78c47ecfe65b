"""Small files in the formats of devices."""

import io
import struct

import numpy as np
import pydicom
from PIL import Image
from reader_files import noise

from octkeras.data.formats.images import read_image

FRAMES = noise(shape=(3, 12, 16))
WIDE_FRAMES = FRAMES.astype(np.uint16) * 257
CODES = (FRAMES[:2].astype(np.uint16) * 40) + (52 << 10)  # as an .e2e file holds pixels
STORAGE = "1.2.840.10008.5.1.4.1.1."


def pixels(cases):
    return np.stack([read_image(case.images["oct"]) for case in cases])


def dicom(path, values, bits=8, photometric="MONOCHROME2", **tags):
    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.OphthalmicTomographyImageStorage
    data.update({"Modality": "OPT", **tags})
    data.set_pixel_data(values, photometric, bits)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return data


def heidelberg_vol(path):
    raw = (np.exp(FRAMES / 255 * 8.285 - 8.3) - 2.44e-4).astype("<f4")
    header = struct.pack("<12s3I24x2I28x4s12xI36x24s", b"HSF-OCT-103", 16, 3, 12, 16, 12, b"OS", 512, b"007\0junk")
    scans = (struct.pack("<12sI32xI", b"HSF-BS-103", 512, 1).ljust(512, b"\0") + frame.tobytes() for frame in raw)
    path.write_bytes(header.ljust(2048, b"\0") + noise().tobytes() + b"".join(scans))


def topcon(path, frames=WIDE_FRAMES, pattern=2, more=()):
    chunks = {
        b"@PATIENT_INFO_02": b"007\0junk".ljust(104, b"\0") + b"\1" + bytes(1000),
        b"@CAPTURE_INFO_02": b"\1" + bytes(105) + struct.pack("<6H", 2020, 1, 1, 0, 0, 0),
        **dict(more),
    }
    if path.suffix == ".fds":
        values = frames.astype("<u2").tobytes()
        chunks[b"@IMG_SCAN_03"] = struct.pack("<B4IBI", pattern, 16, 12, 16, 3, 0, len(values)) + values
    else:
        chunks[b"@IMG_JPEG"] = struct.pack("<B6I", pattern, 0, 0, 16, 12, 3, 0)
        for frame in FRAMES:
            Image.fromarray(frame).save(encoded := io.BytesIO(), "JPEG2000")
            chunks[b"@IMG_JPEG"] += struct.pack("<i", encoded.tell()) + encoded.getvalue()
    body = b"".join(bytes([len(name)]) + name + struct.pack("<I", len(data)) + data for name, data in chunks.items())
    path.write_bytes(b"FOCTFDA" + struct.pack("<2I", 2, 1000) + body + b"\0")


def heidelberg_e2e(path, codes=CODES, wrapper=b"", more=(), numbers=None):
    """Three series of two patients. Slices are stored last first, and the patients after all of them."""
    records = []
    for patient, series, eye in ((1, 1, b"R"), (1, 2, b"L"), (2, 3, b"L")):
        records.append((patient, series, -1, 0, 3, bytes(4) + eye + bytes(91)))
        records.append((patient, series, -1, 0, 2**30, struct.pack("<5I", 0, 0, 0, 12, 16) + noise().tobytes()))
        for n in reversed(range(len(codes))):
            image = struct.pack("<5I", 0, 0, 0, *codes[n].shape) + codes[n].astype("<u2").tobytes()
            records.append((patient, series, 2 * (numbers[n] if numbers else n), 1, 2**30, image))
    records += more
    records += [(patient, 0, -1, 0, 9, bytes(101) + b"M" + (b"P%d" % patient).ljust(25, b"\0")) for patient in (1, 2)]
    start = 36 + 52 + 52 + 44 * len(records)
    entries = body = b""
    for patient, series, number, subtype, kind, data in records:
        fields = (len(data), 0, patient, 1, series, number, subtype, 0, kind, 0)
        entries += struct.pack("<7Ii2H2I", 0, start + len(body), *fields)
        body += struct.pack("<12s8Ii2H2I", b"MDbData", 0, 0, 0, *fields) + data
    directory = bytes(36) + struct.pack("<4I", len(records), 88, 0, 0)
    path.write_bytes(wrapper + b"CMDb".ljust(36, b"\0") + directory * 2 + entries + body)


def overwrite(path, offset, content):
    old = path.read_bytes()
    path.write_bytes(old[:offset] + content + old[offset + len(content) :])


def spectralis_export(folder, pictures, patient="7", name="Müller", eye="R", prefix=""):
    """An XML export of these PIL pictures. Their lines run up a photograph of 9 x 9 mm, from 6 mm in steps of 0.1."""
    folder.mkdir(parents=True, exist_ok=True)
    images = ""
    for number, picture in enumerate([pictures[0].resize((90, 90)), *pictures]):
        picture.save(folder / (file := f"{prefix}{number * 7919 % 251:X}.tif"))
        y = 6.1 - number / 10
        line = f"<Start><Coord><X>1.8</X><Y>{y}</Y></Coord></Start><End><Coord><X>7.2</X><Y>{y}</Y></Coord></End>"
        context = line if number else "<Width>90</Width><Height>90</Height><ScaleX>0.1</ScaleX><ScaleY>0.1</ScaleY>"
        images += (
            f"<Image><ImageNumber>{number}</ImageNumber><Laterality>{eye}</Laterality>"
            f"<ImageType><Type>{'OCT' if number else 'LOCALIZER'}</Type></ImageType>"
            f"<OphthalmicAcquisitionContext>{context}</OphthalmicAcquisitionContext>"
            rf"<ImageData><ExamURL>file:///C:\HRAExport\{file}</ExamURL></ImageData></Image>"
        )
    zones = "".join(
        f"<Zone><Name>{zone}</Name><AvgThickness>{mean}</AvgThickness></Zone>"
        for zone, mean in (("T1", 0.352), ("C0", 0.319))
    )
    grid = (
        f"<ThicknessGrid><Diameter1>1.00</Diameter1><CentralThickness>0.260</CentralThickness>{zones}</ThicknessGrid>"
    )
    date = "<StudyDate><Date><Year>2024</Year><Month>3</Month><Day>4</Day></Date></StudyDate>"
    study = f"<Study>{date}<Series>{grid}{images}</Series></Study>"
    xml = f"<HEDX><BODY><Patient><ID>{patient}</ID><LastName>{name}</LastName>{study}</Patient></BODY></HEDX>"
    (folder / f"{prefix}e.xml").write_text(xml, encoding="utf-8")
    return folder
