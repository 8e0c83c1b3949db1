"""Chooses the encoding of a text file. chardet does the detection, and a file that it is unsure of is refused."""

import codecs
from collections.abc import Iterable
from pathlib import Path

import chardet

from qtuning.errors import DataError
from qtuning.tasks.options import ReadOptions, known_encoding

UTF8 = "utf-8-sig"
"""Reads UTF-8 with or without a byte-order mark."""
SAMPLE_BYTES = 32 * 1024**2
_BLOCK_BYTES = 1024**2

_WINDOWS = (*(f"cp{number}" for number in (874, 932, 949, *range(1250, 1259))), "gb18030", "big5hkscs")
_OTHERS = ("mac-roman", "cp437", "cp850", "cp866", "koi8-r", "koi8-u", "iso8859-2", "euc_jis_2004", "iso2022_jp_2")
_UNICODE = ("ascii", "utf-8", UTF8, "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_PRIORS = {**dict.fromkeys(_WINDOWS, 1.1), "cp1252": 1.25}
"""Factors on chardet's confidence. Spreadsheets save in the Windows code pages, so those win near-ties."""
_LEAD = 1.08
"""The best reading must score this many times the next one that gives other characters."""
_WINDOWS_CONFIDENCE = 0.03
"""Below this, chardet has recognised no language. Other encodings must reach chardet's own threshold."""


def sample_of(paths: Iterable[Path]) -> bytes:
    """The files' lines that are not ASCII. The others are left out because chardet scores only its first 16 KB."""
    sample = bytearray()
    for path in paths:
        with path.open("rb") as file:
            while len(sample) < SAMPLE_BYTES and (block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES)):
                if file.tell() == len(block) and needs_whole(block):
                    return block[:_BLOCK_BYTES]
                if not block.isascii():
                    sample += b"".join(line + b"\n" for line in block.splitlines() if not line.isascii())
    return bytes(sample)


def is_utf8(sample: bytes) -> bool:
    """Whether to read a sample as UTF-8: it has at least as many multi-byte characters as invalid bytes."""
    text = sample.decode(errors="surrogateescape")
    strays = len(sample) - len(text.encode(errors="ignore"))
    return not needs_whole(sample) and 2 * strays <= len(text) - len(text.encode("ascii", "ignore"))


def choose_encoding(name: str, sample: bytes, options: ReadOptions) -> str:
    """The codec to read a file with. A Unicode file ignores `--encoding`, so a remembered one cannot garble it."""
    named = known_encoding(options)
    known = _codec(named) if named else None
    if is_utf8(sample):
        return UTF8
    ranked = _ranked(sample)
    if ranked and ranked[0][0] in _UNICODE:
        return UTF8 if ranked[0][0] in ("ascii", "utf-8") else ranked[0][0]
    if known and options.encoding:
        return known
    if not ranked:
        raise DataError(
            f"{name} holds binary data or many control characters. Save it as CSV, JSON Lines, Parquet or .xlsx, "
            "or name its encoding with --encoding."
        )

    (best, confidence, score), reading = ranked[0], sample.decode(ranked[0][0], "replace")
    rival = next((one for one in ranked if sample.decode(one[0], "replace") != reading), (best, 0.0, 0.0))
    enough = _WINDOWS_CONFIDENCE if best in _WINDOWS else chardet.MINIMUM_THRESHOLD
    sure = confidence >= enough and score > _LEAD * rival[2]
    lines = sample.splitlines()
    if 10 * sum(map(is_utf8, lines)) > len(lines) and not needs_whole(sample):
        raise _unclear(name, "mixes lines in UTF-8 with lines in another encoding", lines, ("utf-8", best))
    if sure and known and sample.decode(known, "replace") != reading:
        raise _unclear(name, f"does not look like {known}, as the task's earlier files were", lines, (known, best))
    if not (sure or known):
        raise _unclear(name, "is not UTF-8, and its encoding cannot be told for sure", lines, (best, rival[0]))
    return known or best


def needs_whole(data: bytes) -> bool:
    """Whether it may be UTF-16, UTF-32, ISO-2022 or binary, which are detected from a file's uncut beginning."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or 100 * data.count(0) > len(data)
    return wide or (b"\x1b$B" in data and data.isascii())


def _ranked(sample: bytes) -> list[tuple[str, float, float]]:
    """Each encoding that fits, with chardet's confidence and that confidence times its prior. The best is first."""
    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample),
        include_encodings=(*_UNICODE, *_WINDOWS, *_OTHERS),
        compat_names=False,
    )
    found = ((codecs.lookup(one["encoding"]).name, one["confidence"]) for one in results if one["encoding"])
    scored = ((name, confidence, confidence * _PRIORS.get(name, 1)) for name, confidence in found)
    return sorted(scored, key=lambda one: -one[2])


def _codec(name: str) -> str:
    try:
        "a".encode(name)  # Unlike a look-up, this also refuses codecs that are not for text, such as base64.
    except (LookupError, ValueError):
        raise DataError(f"{name!r} is not an encoding. Give --encoding a name such as cp1252 or shift_jis.") from None
    return codecs.lookup(name).name


def _unclear(name: str, cause: str, lines: list[bytes], encodings: Iterable[str]) -> DataError:
    """An error that shows the same words in each of the encodings, so that the user can choose."""
    line = next((line for line in lines if not is_utf8(line)), lines[0])
    start = max(0, next((place for place, byte in enumerate(line) if byte > 127), 0) - 20)
    shown = (f"{line[start : start + 60].decode(one, 'replace')!r} in {one}" for one in dict.fromkeys(encodings))
    return DataError(
        f"{name} {cause}: it reads {' and '.join(shown)}. Name its encoding with --encoding, or save it as UTF-8."
    )
