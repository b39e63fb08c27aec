"""Finds the column that a name in braces was probably meant to be. No I/O."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches

# Two swapped letters in a name of four leave this much in common.
_SIMILARITY = 0.75
# A shorter word, such as `id`, is part of too many other names.
_SHORTEST_WORD = 4

_SUBSCRIPT = re.compile(r"""\[['"]?([\w -]+)['"]?\]""")
# As in Python's {name!r} and {price:.2f}.
_FORMAT_SPEC = re.compile(r"(![rsa])?(:([<>^,.][\w.,%]*|\d*[dfs]))?\Z")
_JSON_OR_CODE = re.compile(r"""[":;,=|\\\n]|^'""")


def nearest_column(name: str, columns: Sequence[str]) -> str | None:
    """None if `name` is like no column, or is JSON or code."""
    name = _FORMAT_SPEC.sub("", _SUBSCRIPT.sub(r".\1", name.strip(" ")), count=1)
    if _JSON_OR_CODE.search(name):
        return None
    by_letters = {"".join(_words(column)): column for column in columns}
    is_one_name = " " not in name
    for part in [name, *name.split(".")] if is_one_name else [name]:
        if not (letters := "".join(_words(part))):
            continue
        close = get_close_matches(letters, by_letters, 1, _SIMILARITY)
        close += [each for each in by_letters if sorted(each) == sorted(letters)]
        if close:
            return by_letters[close[0]]
    return next((each for each in columns if is_one_name and _is_part(name, each)), None)


def _is_part(name: str, column: str) -> bool:
    """As `review` is of `Customer review`, whichever of the two is the column."""
    shorter, longer = sorted((set(_words(name)), set(_words(column))), key=len)
    return shorter <= longer and any(len(word) >= _SHORTEST_WORD for word in shorter)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())
