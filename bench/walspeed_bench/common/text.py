"""Making any name or number fit to be shown."""

import math


def printable(value: object) -> str:
    """Shows the invalid bytes of a path, and most control characters, as escapes."""

    def shown(character: str) -> str:
        if character.isprintable() or character in "\n\t":
            return character
        if "\udc80" <= character <= "\udcff":  # how Python carries a byte that is not UTF-8
            return f"\\x{ord(character) - 0xDC00:02x}"
        return character.encode("unicode_escape").decode()

    return "".join(map(shown, str(value)))


def number(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    if value == round(value):
        return f"{value:,.0f}"
    return f"{value:,.{min(4, max(0, 2 - math.floor(math.log10(abs(value)))))}f}"


def size(kb: float) -> str:
    for unit, unit_kb in (("GB", 1 << 20), ("MB", 1 << 10)):
        if kb >= unit_kb:
            return f"{kb / unit_kb:.3g} {unit}"
    return f"{kb:,.0f} kB"
