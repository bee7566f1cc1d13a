"""Splits C into its top-level definitions, relying on the layout that pgindent gives it."""

import re
from collections import defaultdict
from collections.abc import Iterator

OTHER = "(other lines)"

_COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""", re.S)
_NAME_PATTERNS = [
    re.compile(pattern, re.M)
    for pattern in (
        r"\A#\s*define\s+(\w+)",
        r"\A#()",
        r"^(\w+)\(.*[^;]\n(?:\s.*\n)*\{",  # a function
        r"^\}.*?(\w+);",  # a typedef of a struct or an enum
        r"\A(?:struct|union|enum) (\w+)\s*\{",
        r"\A[^(=]*\(\*(\w+)\)",  # a pointer to a function
        r"(\w+)\s*[(\[=;]",
    )
]


def without_comments(source: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda match: match[1] or "", source)


def _pieces(source: str) -> Iterator[str]:
    piece: list[str] = []
    in_braces = False
    for line in without_comments(source).splitlines():
        line = line.rstrip()
        if not line:
            continue
        piece.append(line)
        if piece[0].startswith("#"):
            ended = not line.endswith("\\")
        else:
            in_braces = in_braces or line.count("{") > line.count("}")
            ended = line.startswith("}") if in_braces else line.endswith(";")
        if ended:
            yield "\n".join(piece) + "\n"
            piece, in_braces = [], False
    yield "\n".join(piece)


def definitions(source: str) -> dict[str, str]:
    """The code of each function, type, variable and macro, by name, without comments."""
    found: dict[str, str] = defaultdict(str)
    for piece in _pieces(source):
        matches = (pattern.search(piece) for pattern in _NAME_PATTERNS)
        name = next((match[1] for match in matches if match), None)
        found[name or OTHER] += piece
    return dict(found)
