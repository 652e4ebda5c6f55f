"""The code blocks of the documentation."""

import re

from helpers.processes import ROOT


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def block(page, language):
    return blocks(page, language)[0]
