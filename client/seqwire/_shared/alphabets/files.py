"""Finding a model's alphabet, and reading those of NeMo, k2 and PaddleOCR."""

import re
from pathlib import Path

from seqwire._shared.alphabets.hugging_face import read_json
from seqwire._shared.alphabets.listing import (
    BLANKS,
    Listing,
    by_id,
    find,
    find_only,
    in_order,
    library,
    read_text,
)
from seqwire._shared.checks import invalid

# What a folder is searched for, best first. NeMo puts a hash before its files' names.
_PATTERNS = (
    *("vocab.json", "tokenizer.json", "*tokens.txt", "*.model"),
    *("*vocab.txt", "*dict*.txt", "*keys*.txt"),
)
_NUMBERED = re.compile(r"(.*)[ \t]([0-9]{1,18})[ \t]*")
_SCORED = re.compile(r"([^\t]+)\t(0|-[0-9.]+(?:e[-+]?[0-9]+)?)")
_DISAMBIGUATION = re.compile(r"#[0-9]+")


def read_listing(path: Path, language: str | None, classes: int | None, plain: bool) -> Listing:
    """
    Args:
        plain: take a list's lines as they are, since the caller says which is the blank.
    """
    if path.is_dir():
        path = _find_file(path)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_json(path, language, classes)
    if language is not None:
        raise invalid("language", repr(language), f"None, since {path} lists no languages")
    if suffix == ".model":
        return _sentencepiece(path)
    if suffix == ".nemo":
        raise invalid(str(path), "an archive", "the folder that `tar xf` unpacks it into")
    lines = re.split(r"\r\n?|\n", read_text(path))  # Other line separators may be tokens.
    scored = [_SCORED.fullmatch(line) for line in lines if line]
    if len(scored) > 1 and all(scored):  # SentencePiece's .vocab has log-probabilities, not ids.
        tokens = [match[1] for match in scored if match]
        return Listing(tokens, find(tokens, BLANKS, len(tokens)), None, "\u2581")
    if _mostly([bool(_NUMBERED.fullmatch(line)) for line in lines if line.strip()]):
        return _numbered(path, lines)
    lines = [line if line == " " else line.strip(" \t") for line in lines]
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise invalid(str(path), "empty", "a token on each line")
    if (blank := find(lines, BLANKS)) is None and path.name.lower().endswith("vocab.txt"):
        return _nemo(lines)
    plain |= path.name.lower().endswith("tokens.txt")  # As torchaudio's, whose blank is "-".
    if blank is None and not plain and _mostly([len(line) == 1 for line in lines]):
        space = [] if classes == len(lines) + 1 else [" "]
        return Listing(["<blank>", *lines, *space], 0, None, "none")  # As PaddleOCR has it.
    return Listing(lines, blank)


def _find_file(folder: Path) -> Path:
    if found := find_only(folder, _PATTERNS, "the path of one of them"):
        return found
    raise invalid(str(folder), "a folder with no alphabet", f"one of {', '.join(_PATTERNS)}")


def _mostly(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _numbered(path: Path, lines: list[str]) -> Listing:
    """A symbol table. The symbols #0, #1 and so on at its end are no classes."""
    pairs = []
    for number, line in enumerate(lines, 1):
        if match := _NUMBERED.fullmatch(line):
            pairs.append((match[1].strip(" \t") or " ", int(match[2])))
        elif line.strip():
            raise invalid(f"{path}, line {number}", repr(line), "a token and its id")
    tokens = in_order(path, by_id(path, pairs))
    while tokens and _DISAMBIGUATION.fullmatch(tokens[-1]):
        tokens.pop()
    return Listing(tokens, find(tokens, BLANKS), None if " " in tokens else "|")


def _nemo(lines: list[str]) -> Listing:
    """NeMo lists a SentencePiece model with WordPiece's marks, and without its <unk>."""
    if any(line.startswith("##") for line in lines) and find(lines, ["[UNK]", "<unk>"]) is None:
        pieces = [
            line[2:] if line[:2] == "##" else "\u2581" + line.lstrip("\u2581") for line in lines
        ]
        lines = ["<unk>", *pieces]
    return Listing(lines, len(lines))


def _sentencepiece(path: Path) -> Listing:
    model = library("sentencepiece", path).SentencePieceProcessor()
    try:
        model.LoadFromSerializedProto(path.read_bytes())
        tokens = [model.id_to_piece(index) for index in range(model.get_piece_size())]
    except (RuntimeError, ValueError) as error:
        raise invalid(str(path), f"damaged ({error})", "a SentencePiece model") from error
    special = [
        each for at, each in enumerate(tokens) if model.is_control(at) or model.is_unknown(at)
    ]
    return Listing(tokens, find(tokens, BLANKS, len(tokens)), None, "\u2581", special)
