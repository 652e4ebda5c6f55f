"""Sizes of memory, as options and the tokens file spell them."""

import logging
import re

log = logging.getLogger(__name__)

LEAST_LIKELY_BYTES = 1 << 20  # A smaller number with no unit has probably lost it.


def parse_size(option: str, text: str) -> int:
    """Bytes. In either case of letters, G and GB are 10^9, and Gi and GiB are 2^30."""
    pattern = r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*(([KMGT])(I?)B?|B?)"
    if found := re.fullmatch(pattern, text.strip().upper()):
        number, unit, prefix, binary = found.groups()
        size = float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix or " ")
        if 1 <= size < 2**63:
            if not unit and size < LEAST_LIKELY_BYTES:
                log.warning(f"{option} {number} means {int(size)} bytes. Give a unit, as in 4GiB")
            return int(size)
    raise ValueError(f"{text!r} is no size such as 4GiB or 500MB")
