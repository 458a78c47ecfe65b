"""What a DICOM file shows, by its SOP class, its modality and its image type. Any one of them can rule a B-scan out."""

from collections.abc import Sequence
from dataclasses import replace

from .contents import ANTERIOR_SEGMENT, CIRCLE, OPTIC_DISC, Contents

B_SCAN = Contents((), "oct", "an OCT scan")
PHOTOGRAPH = Contents((), "fundus", "a photograph")
RAW_DATA = Contents((), "neither", "raw data in its maker's own format")
_EN_FACE = Contents((), "neither", "an en face picture")
_FLOW = Contents((), "neither", "a picture of flow")
_MAP = Contents((), "neither", "a map")
_SEGMENTATION = Contents((), "neither", "a segmentation")
_REPORT = Contents((), "neither", "a screenshot or a report")
_UNKNOWN = Contents((), "neither", "of no known kind. If it is a B-scan, save it as PNG")
_CONVERTED = Contents((), "oct", "a secondary capture of an OCT scan", captured=True)
_UNMARKED = Contents(
    (), "fundus", "a secondary capture, such as a screenshot. If it is a B-scan, save it as PNG", captured=True
)

_STORAGE = "1.2.840.10008.5.1.4.1.1."
_SECONDARY_CAPTURES = frozenset({"7", "7.1", "7.2", "7.3", "7.4"})
_BY_CLASS = {
    "66": RAW_DATA,
    "66.4": _SEGMENTATION,
    "66.5": _SEGMENTATION,
    "66.7": _SEGMENTATION,
    "66.8": _SEGMENTATION,
    "77.1.4": PHOTOGRAPH,
    "77.1.5.1": PHOTOGRAPH,
    "77.1.5.2": PHOTOGRAPH,
    "77.1.5.4": B_SCAN,
    "77.1.5.5": PHOTOGRAPH,
    "77.1.5.6": PHOTOGRAPH,
    "77.1.5.7": _EN_FACE,
    "77.1.5.8": _FLOW,
    "81.1": _MAP,
    "82.1": _MAP,
    "104.1": _REPORT,
}
_BY_MODALITY = {
    "OPT": B_SCAN,
    "OCT": B_SCAN,
    "OP": PHOTOGRAPH,
    "XC": PHOTOGRAPH,
    "OPTENF": _EN_FACE,
    "OPTBSV": _FLOW,
    "OPM": _MAP,
    "SEG": _SEGMENTATION,
    "DOC": _REPORT,
    "SR": _REPORT,
}
_BY_IMAGE_TYPE = {  # parts of its values, which makers spell as they like
    "ENFACE": _EN_FACE,
    "PROJECTION": _EN_FACE,
    "FLOW": _FLOW,
    "MAP": _MAP,
    "THICK": _MAP,
    "SEGMENTATION": _SEGMENTATION,
    "SCREEN": _REPORT,
    "REPORT": _REPORT,
    "LOCALIZER": PHOTOGRAPH,
}
_OTHER_KINDS = {  # by the codes of PS3.16's CID 4272, and the old and new codes and the names of its CID 4211
    CIRCLE: {"128284", "128285"},
    OPTIC_DISC: {"128287", "81016008", "t-aa630", "optic nerve head", "optic disc"},
    ANTERIOR_SEGMENT: {
        *("31636006", "29534007", "29445007", "28726007", "41296002", "78076003", "18619003"),
        *("t-aa050", "t-aa400", "t-aa860", "t-aa200", "t-aa500", "t-aa700", "t-aa110"),
        *("anterior chamber of eye", "ciliary body", "conjunctiva", "cornea", "iris", "lens", "sclera"),
        *("corneal epithelium", "corneal endothelium"),
    },
}


def other_kind_of(codes: set[str]) -> str | None:
    """What a B-scan is, if these codes, in lower case, say that it is not of the macula."""
    return next((kind for kind, own in _OTHER_KINDS.items() if own & codes), None)


def kind_of(sop_class: str, modality: str, image_type: Sequence[str], *, grey: bool, annotated: bool) -> Contents:
    """From a header's values to what kind of image the file holds, as `Contents` with no series yet."""
    storage = sop_class.removeprefix(_STORAGE)
    words = " ".join("".join(filter(str.isalpha, value)) for value in image_type).upper()
    signs = [_BY_CLASS.get(storage), _BY_MODALITY.get(modality)]
    signs += [kind for word, kind in _BY_IMAGE_TYPE.items() if word in words]
    for kind in signs:
        if kind and kind.modality == "neither":
            return kind
    if modality not in (*_BY_MODALITY, "", "OT", "SC"):
        return Contents((), "neither", f"an image of the modality {modality}")
    if storage in _SECONDARY_CAPTURES:
        if PHOTOGRAPH in signs and not annotated:
            return replace(PHOTOGRAPH, captured=True)
        if annotated or (B_SCAN in signs and not grey):
            return _REPORT
        return _CONVERTED if B_SCAN in signs else _UNMARKED
    if PHOTOGRAPH in signs:
        return PHOTOGRAPH
    if storage not in _BY_CLASS and sop_class.startswith(_STORAGE):
        return Contents((), "neither", f"of the SOP class {sop_class}")
    return B_SCAN if B_SCAN in signs else _UNKNOWN
