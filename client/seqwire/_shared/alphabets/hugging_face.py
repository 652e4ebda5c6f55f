"""Hugging Face's vocab.json and tokenizer.json, with the settings beside them."""

import json
from pathlib import Path
from typing import Any

from seqwire._shared import checks
from seqwire._shared.alphabets.listing import (
    BLANKS,
    Listing,
    by_id,
    find,
    in_order,
    library,
    read_text,
)
from seqwire._shared.checks import invalid
from seqwire._shared.text.alphabet import MAX_CLASSES


def read_json(path: Path, language: str | None, classes: int | None) -> Listing:
    vocabulary = read_object(path)
    settings = _beside(path, "special_tokens_map.json") | _beside(path, "tokenizer_config.json")
    config, added = _beside(path, "config.json"), _beside(path, "added_tokens.json")
    special = [_content(settings.get(f"{role}_token")) for role in ("unk", "bos", "eos", "pad")]
    described = settings.get("added_tokens_decoder")
    for index, token in described.items() if isinstance(described, dict) else ():
        added[_content(token)] = int(index) if index.isdecimal() else index

    if vocabulary and all(isinstance(each, dict) for each in vocabulary.values()):
        default = settings.get("target_lang") if len(vocabulary) > 1 else next(iter(vocabulary))
        chosen = checks.choice("language", language or default, vocabulary)
        vocabulary = vocabulary[chosen]
        if chosen != default:  # The ids in the other files are the default language's.
            config, added = {}, {}
    elif language is not None:
        raise invalid("language", repr(language), f"None, since {path} lists no languages")
    elif isinstance(vocabulary.get("model"), dict):
        tokenizer = _tokenizer(path)
        extra = vocabulary.get("added_tokens") or ()
        special += [token["content"] for token in extra if token.get("special")]
        added |= tokenizer.get_vocab(with_added_tokens=True)
        vocabulary = tokenizer.get_vocab(with_added_tokens=False)

    if not (listed := by_id(path, vocabulary.items())):
        raise invalid(str(path), "empty", "tokens and their ids")
    known = by_id(path, added.items()) | listed
    name = "classes" if classes else f"vocab_size in {path.with_name('config.json')}"
    if classes := classes or config.get("vocab_size"):
        # A model may lack the tokens that its tokenizer added, or have classes with no token.
        classes = checks.integer(name, classes, max(listed) + 1, MAX_CLASSES)
        known = {index: known.get(index, f"<unused{index}>") for index in range(classes)}
    tokens = in_order(path, known)

    blank = find(tokens, [_content(settings.get("pad_token")) or None], config.get("pad_token_id"))
    if blank is None:
        blank = find(tokens, [*BLANKS, "<pad>", "[PAD]"])
    delimiter = _content(settings.get("word_delimiter_token", "|"))
    return Listing(
        tokens, blank, delimiter if delimiter and delimiter in tokens else None, None, special
    )


def read_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise invalid(str(path), f"damaged ({error})", "JSON") from error
    if not isinstance(value, dict):
        raise invalid(str(path), f"a JSON {type(value).__name__}", "an object")
    return value


def _beside(path: Path, name: str) -> dict[str, Any]:
    return read_object(other) if (other := path.with_name(name)).exists() else {}


def _content(token: object) -> str:
    """The text of a token, which settings give alone or in an object. Empty if there is none."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""


def _tokenizer(path: Path) -> Any:
    tokenizers = library("tokenizers", path)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(read_text(path))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Since 1.0.
    except Exception as error:  # The library raises nothing narrower.
        raise invalid(str(path), f"damaged ({error})", "a tokenizer.json") from error
