"""The encoding of a text file that does not say."""

import codecs
import re
from contextlib import suppress

_LATIN = ("cp1252", "cp1250", "cp1254", "cp1257")
_NO_LONE_ACCENT = re.compile(rb"[\x80-\xff]{2}|\0|(?<![A-Za-z])[\x80-\xff](?![A-Za-z])")
_SURE = 0.8  # chardet 5 gives all text in Latin letters 0.73 at most


def encoding_of(content: bytes) -> tuple[str | None, bool]:
    """The name of the codec for a file's content, or None if it is no text; and whether that can be relied on."""
    import chardet

    # Lone accents are of Latin letters. They are so little to go on that `Muñoz` would be taken for Chinese.
    is_latin = not content.isascii() and not _NO_LONE_ACCENT.search(content)
    if int(chardet.__version__.partition(".")[0]) >= 7:
        pages = (*_LATIN, "mac_roman", "iso8859-2", "cp850") if is_latin else None
        guess = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=pages, no_match_encoding=None)
        return guess["encoding"], True
    # Kaggle has chardet 5, which takes short UTF-8, and most code pages that it does not know, for Western European.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16", True
    if content.count(0) > len(content) / 10:
        return None, True
    with suppress(UnicodeDecodeError):
        content.decode("utf-8")
        return "utf-8-sig", True
    guess = chardet.detect(b"\n".join(line for line in content.splitlines() if not line.isascii())[: 2**16])
    with suppress(UnicodeDecodeError, LookupError):
        if not is_latin and guess["confidence"] > _SURE and content.decode(guess["encoding"] or ""):
            return guess["encoding"], True
    return "Windows-1252", _is_alike_in_all_latin(content)


def _is_alike_in_all_latin(content: bytes) -> bool:
    """As with German's umlauts. Other scripts have long runs of such bytes."""
    return len({content.decode(page, "replace") for page in _LATIN}) == 1 and not re.search(rb"[\x80-\xff]{3}", content)
