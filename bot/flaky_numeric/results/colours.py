"""Removes the codes with which a program steers a terminal: colours, cursor movements, titles and links."""

import re

# XML forbids the escape character, so pytest and ctest spell it out in these ways.
_SPELLINGS = ("#x1B", "[NON-XML-CHAR-0x1B]")
# No code may span a character that has a meaning in XML.
_CODE = re.compile(
    r"""\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|[()][B0]|\]\d{1,4};[^<>&"'\]\x00-\x1f]{0,500}(?:\x07|#x07|\x1b\\))"""
)


def without_colours(text: str) -> str:
    return _CODE.sub("", text)


def without_spelled_colours(text: str) -> str:
    """Remove the codes from a failure's text, also where the escape character is spelled out.

    This must not be used on XML, where `#x1B` can be part of a character reference.
    """
    for spelling in _SPELLINGS:
        text = text.replace(spelling, "\x1b")
    return without_colours(text).replace("\x1b", _SPELLINGS[0])
