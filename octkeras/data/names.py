"""How people spell things: when two names are the same, and the usual words for eyes, splits and diagnoses."""

import re
import unicodedata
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
_FILING_WORD = re.compile(
    r"images?|imgs?|pictures?|b?scans?|slices?|frames?|oct|data|dataset|files?|folder|exports?|raw|jpe?g|png|tiffs?"
    r"|dicom|volumes?|vol|series|visit|v|session|ses|exam|baseline|day|week|month|year|batch|part|fold|disk"
    r"|site|centre|center|clinic|hospital|study|cohort|device|scanner|spectralis|heidelberg|cirrus|zeiss|topcon"
)
_THOUSANDS = re.compile(r"\d{1,3}([ ,.']\d{3})+")
_ID_PREFIX = re.compile(rf"^(?:{PATIENT_WORDS}|{SHORT_PATIENT_WORDS})[\W_]*(?=\d)")


def folded(text: str) -> str:
    """The form in which spellings that differ by letter case or spacing are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words_in(text: str) -> list[str]:
    """The runs of letters, folded."""
    return re.findall(r"[^\W\d_]+", folded(text))


def without_zeros(text: str) -> str:
    """Each number without its leading zeros, as a spreadsheet would save it."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", text)


def loose_id(name: str) -> str:
    """The form in which ids that may be one person's are equal, such as `7`, `007`, `P-07` and `patient 7`."""
    bare = _ID_PREFIX.sub("", folded(name))
    parts = [re.sub(r"\D", "", bare)] if _THOUSANDS.fullmatch(bare) else re.findall(r"\d+|[^\W\d_]+", bare)
    return without_zeros(" ".join(parts)) or name


def spellings_of(name: str) -> set[str]:
    """The usual ways to type an id: in any letter case, and with its last number padded by zeros."""
    padded = {re.sub(r"\d+(?=\D*$)", rf"{'0' * zeros}\g<0>", without_zeros(name)) for zeros in range(10)}
    return {spell(form) for form in (name, *padded) for spell in (str, str.lower, str.upper, str.title)}


def eye_named(text: str) -> str | None:
    """OD or OS, from any of the usual spellings."""
    return _EYES.get("".join(filter(str.isalnum, folded(text))))


def split_named(text: str) -> str | None:
    match = _SPLIT.fullmatch(folded(text))
    return match.lastgroup if match else None


def names_a_diagnosis(text: str) -> bool:
    """Evidence that a name is a class's. Its absence proves nothing: classes have all sorts of names."""
    return any(map(_DIAGNOSIS.fullmatch, words_in(text)))


def is_filing_word(word: str) -> bool:
    """Whether a word says how scans are stored or when they were taken, such as `images`, `batch` or `visit`."""
    return bool(_FILING_WORD.fullmatch(folded(word)))


def shuffle_key(name: str, seed: int) -> bytes:
    """A sort key that shuffles names. It depends on no other name, and on no library's random numbers."""
    return sha256(f"{seed}:{name}".encode(errors="backslashreplace")).digest()
