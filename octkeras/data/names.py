"""How people spell things: when two names are the same, and the usual words for eyes, splits and diagnoses."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256

PATIENT_WORDS = "patient|patientin|paciente|paziente|pacjent|participant|subject|subj|person|mrn"
SHORT_PATIENT_WORDS = "pat|pid|pt|sub|case|id|p"  # each can also mean something else

_EYES = dict.fromkeys(("od", "r", "re", "right", "righteye"), "OD") | dict.fromkeys(
    ("os", "oi", "oe", "og", "l", "le", "left", "lefteye"), "OS"
)
_SPLIT = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<validation>val|valid|validate|validation|dev)|(?P<test>test(?:ing)?))"
    r"(?:[ _-]?(?:set|data|images))?"
)
_DIAGNOSIS = re.compile(
    r"normal[es]?|abnormal|healthy|controls?|diseased?|sick|sano|gesund|cnv|mnv|dme|csme|drusen|n?amd|armd|dmae|dmla"
    r"|csr|cscr?|dr|n?pdr|mh|erm|[bc]?rvo|rao|vmt|pcv|glaucoma|o?edema|retinopathy|atrophy|hole|membrane"
)
_BATCH_WORDS = (
    "visit|session|exam|day|week|month|year|batch|part|fold|disk|site|centre|center|clinic|hospital|study|cohort"
)
_FILING_WORD = re.compile(
    r"images?|imgs?|pictures?|b?scans?|slices?|frames?|oct|data|dataset|files?|folder|exports?|raw|jpe?g|png|tiffs?"
    rf"|dicom|volumes?|vol|series|v|ses|baseline|device|scanner|spectralis|heidelberg|cirrus|zeiss|topcon|{_BATCH_WORDS}"
)
DERIVED_PICTURES = re.compile(r"mask|segment|thumb|overlay|annotat|heat ?map|preview", re.IGNORECASE)
_THOUSANDS = re.compile(r"\d{1,3}([ ,.']\d{3})+")
_SIDE = r"(?P<side>o[dsi]|[rl]e?|(?:right|left)(?:[ _-]?eye)?)"
_SIDE_LAST = re.compile(rf"(?P<id>.*\d|.*[^\W_](?=[\W_]))[\W_]{{0,3}}{_SIDE}\W?", re.IGNORECASE)
_SIDE_FIRST = re.compile(rf"{_SIDE}[ _-]+(?P<id>.*\d.*)", re.IGNORECASE)
_NO_LABEL = re.compile(
    r"(?:no|without)(?:label|tag)s?|(?:un|not|notyet)(?:labell?ed|tagged|sorted|graded|annotated|assigned|reviewed)"
    r"(?:images|scans|data)?|to(?:do|label|grade|sort|review|belabell?ed|begraded)"
)
_ID_PREFIX = re.compile(rf"^(?:{PATIENT_WORDS}|{SHORT_PATIENT_WORDS})[\W_]*(?=\d)")


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """From a text to the form in which spellings that differ by letter case or spacing are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words_in(text: str) -> list[str]:
    """From a text to its runs of letters, folded. `HospitalA` has two."""
    return re.findall(r"[^\W\d_]+", folded(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text)))


def without_zeros(text: str) -> str:
    """From a text to the same with no leading zeros in its numbers, as a spreadsheet would save them."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", text)


def loose_id(name: str) -> str:
    """From an id to the form that its usual spellings share, as `7`, `007`, `P-07` and `patient 7` do."""
    unaccented = "".join(
        letter for letter in unicodedata.normalize("NFD", folded(name)) if not unicodedata.combining(letter)
    )
    bare = _ID_PREFIX.sub("", without_side(unaccented)[0])
    parts = [re.sub(r"\D", "", bare)] if _THOUSANDS.fullmatch(bare) else re.findall(r"\d+|[^\W\d_]+", bare)
    return without_zeros(" ".join(parts)) or name


def without_side(name: str) -> tuple[str, str | None]:
    """An eye's id as the patient's id and the eye: `3100L` is `3100` and OS. Any other id comes back with None."""
    match = _SIDE_LAST.fullmatch(name) or _SIDE_FIRST.fullmatch(name)
    return (match["id"], eye_named(match["side"])) if match else (name, None)


def spellings_of(name: str) -> set[str]:
    """The usual ways to type an id: in any letter case, and with its last number padded by zeros."""
    padded = {re.sub(r"\d+(?=\D*$)", rf"{'0' * zeros}\g<0>", without_zeros(name)) for zeros in range(10)}
    return {spell(form) for form in (name, *padded) for spell in (str, str.lower, str.upper, str.title)}


@lru_cache(maxsize=4096)
def eye_named(text: str) -> str | None:
    """From any usual spelling of an eye to OD or OS, or else None."""
    return _EYES.get("".join(filter(str.isalnum, folded(text))))


def split_named(text: str) -> str | None:
    """From any usual name of a split to train, validation or test, or else None."""
    match = _SPLIT.fullmatch(folded(text))
    return match.lastgroup if match else None


def names_a_diagnosis(text: str) -> bool:
    """Whether a text holds a known diagnosis. False proves nothing: classes have all sorts of names."""
    return any(map(_DIAGNOSIS.fullmatch, words_in(text)))


def means_no_label(name: str) -> bool:
    """Whether a folder, a cell or a column of this name marks the scans that nobody has labelled."""
    return bool(_NO_LABEL.fullmatch("".join(words_in(name))))


def names_a_batch(name: str) -> bool:
    """Whether a name is that of an eye, a year, a site, a visit or the like, as `batch 2` and `site Leeds` are."""
    words = words_in(name)
    if eye_named(name) or re.fullmatch(r"(19|20)\d\d", name) or (words and re.fullmatch(_BATCH_WORDS, words[0])):
        return True
    return any(map(is_filing_word, words)) and all(len(word) == 1 or is_filing_word(word) for word in words)


def is_filing_word(word: str) -> bool:
    """Whether a word says how scans are stored or when they were taken, such as `images`, `batch` or `visit`."""
    return bool(_FILING_WORD.fullmatch(folded(word)))


def shuffle_key(name: str, seed: int) -> bytes:
    """From a name and a seed to a sort key that shuffles. It depends on no other name, and on no library."""
    return sha256(f"{seed}:{name}".encode(errors="backslashreplace")).digest()


def commonest_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Maps each text to the commonest one that differs from it only by letter case or spacing."""
    given = Counter(texts)
    counts: Counter[str] = Counter()
    for text, count in given.items():
        counts[" ".join(unicodedata.normalize("NFC", text).split())] += count
    chosen: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        chosen.setdefault(folded(text), text)
    return {text: chosen[folded(text)] for text in given}
