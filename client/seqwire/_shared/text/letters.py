"""Comparing spellings, and telling where words end."""

import re
import unicodedata

# Scripts that put no spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3001-\u312f\u31f0-\u31ff"
    "\u3400-\u9fff\uf900-\ufaff\uff61-\uff9f\U00020000-\U0003ffff]"
)
DOTLESS_I = "\u0131"  # In Turkish and Azerbaijani, the lower case of I.


def fold(text: str) -> str:
    """One spelling for all letter cases, compositions and apostrophes. Folding the parts of a text
    and joining them gives the folded text."""
    return unicodedata.normalize("NFKD", text.casefold()).casefold().replace("\u2019", "'")
