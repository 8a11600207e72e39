"""Represents sets of characters, among them those that Java's patterns have names for."""

import string
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import groupby

_SURROGATES = (0xD800, 0xDFFF)  # No UTF-8 text has them.


@dataclass(frozen=True)
class CharacterSet:
    """Holds a set of characters as ranges of code points, with `|`, `&` and `~`."""

    ranges: tuple[tuple[int, int], ...] = ()
    """The first and last code point of each run, in order, with no overlap."""

    @staticmethod
    def of_ranges(ranges: Iterable[tuple[int, int]]) -> "CharacterSet":
        """Make a set from inclusive ranges, which may overlap and be in any order."""
        merged: list[tuple[int, int]] = []
        for first, last in sorted(ranges):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
            else:
                merged.append((first, last))
        return CharacterSet(tuple(merged))

    @staticmethod
    def of(characters: Iterable[str]) -> "CharacterSet":
        """Make a set of these characters."""
        return CharacterSet.of_ranges((code, code) for code in map(ord, characters))

    def __or__(self, other: "CharacterSet") -> "CharacterSet":
        return CharacterSet.of_ranges(self.ranges + other.ranges)

    def __and__(self, other: "CharacterSet") -> "CharacterSet":
        return ~(~self | ~other)

    def __invert__(self) -> "CharacterSet":
        taken = CharacterSet.of_ranges([*self.ranges, _SURROGATES]).ranges
        firsts = [0, *(last + 1 for _, last in taken)]
        lasts = [*(first - 1 for first, _ in taken), sys.maxunicode]
        return CharacterSet(tuple((a, b) for a, b in zip(firsts, lasts, strict=True) if a <= b))

    def __contains__(self, character: str) -> bool:
        return any(first <= ord(character) <= last for first, last in self.ranges)

    def in_both_cases(self) -> "CharacterSet":
        """Add the other case of each ASCII letter, which is all that Java's `(?i)` does."""
        return self | CharacterSet.of(c.swapcase() for c in string.ascii_letters if c in self)

    def __str__(self) -> str:
        """Return a character class that RE2 and Python read alike."""
        if not self.ranges:
            return f"[^\\x00-{chr(sys.maxunicode)}]"
        return "[" + "".join(f"{_escaped(a)}-{_escaped(b)}" for a, b in self.ranges) + "]"


def _escaped(code: int) -> str:
    return f"\\x{code:02x}" if code < 0x100 else chr(code)


ANY = ~CharacterSet()
ASCII = CharacterSet(((0, 0x7F),))
BEYOND_16_BITS = CharacterSet(((0x10000, sys.maxunicode),))
LINE_ENDS = CharacterSet.of("\n\r\x85\u2028\u2029")
BY_ESCAPE = {
    "d": CharacterSet.of(string.digits),
    "w": CharacterSet.of(string.ascii_letters + string.digits + "_"),
    "s": CharacterSet.of(string.whitespace),
    "h": CharacterSet.of(" \t\xa0\u1680\u180e\u202f\u205f\u3000")
    | CharacterSet(((0x2000, 0x200A),)),
    "v": LINE_ENDS | CharacterSet.of("\v\f"),
}
_POSIX = {
    "Lower": CharacterSet.of(string.ascii_lowercase),
    "Upper": CharacterSet.of(string.ascii_uppercase),
    "Alpha": CharacterSet.of(string.ascii_letters),
    "Digit": BY_ESCAPE["d"],
    "Alnum": CharacterSet.of(string.ascii_letters + string.digits),
    "XDigit": CharacterSet.of(string.hexdigits),
    "Punct": CharacterSet.of(string.punctuation),
    "Graph": CharacterSet(((0x21, 0x7E),)),
    "Print": CharacterSet(((0x20, 0x7E),)),
    "Cntrl": CharacterSet(((0, 0x1F), (0x7F, 0x7F))),
    "Blank": CharacterSet.of(" \t"),
    "Space": BY_ESCAPE["s"],
    "ASCII": ASCII,
}


def named_set(name: str) -> CharacterSet | None:
    """Return the set for `\\p{name}`, if it is a POSIX class or a Unicode category."""
    return _POSIX.get(name) or unicode_categories().get(name.removeprefix("Is"))


@cache
def unicode_categories() -> dict[str, CharacterSet]:
    """Return each category by its name, such as `Lu`, and by its family's, such as `L`."""
    ranges = defaultdict(list)
    first = 0
    for name, run in groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        last = first + len(list(run)) - 1
        ranges[name].append((first, last))
        ranges[name[0]].append((first, last))
        first = last + 1
    return {name: CharacterSet.of_ranges(found) & ANY for name, found in ranges.items()}
