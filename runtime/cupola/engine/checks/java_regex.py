"""Translates a Java pattern, which is what Spark's `rlike` takes, for RE2 and for Python.

The three dialects read many of the same symbols differently, so nothing is passed through: each
construct is parsed and written out with its meaning in Java 17, and any other is refused.
"""

import re
import sys
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from cupola.core.errors import CupolaError
from cupola.engine.checks.character_sets import (
    ANY,
    ASCII,
    BEYOND_16_BITS,
    BY_ESCAPE,
    LINE_ENDS,
    CharacterSet,
    named_set,
    unicode_categories,
)

_QUOTED_OR_ESCAPED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_CONTROLS = dict(zip("tnrfae", "\t\n\r\f\a\x1b", strict=True))
_CASED_SETS = ("Lower", "Upper", "Lu", "Ll", "Lt")
_NOT_WITHIN_CRLF = r"(?!(?<=\r)\n)"


@dataclass(frozen=True)
class Translation:
    """Holds a Java pattern rewritten for Python and RE2, and the texts that each may misjudge."""

    python: str
    """The pattern for Python, which gives Java's verdict slowly."""
    re2: str
    """The pattern for RE2, which is quick but refuses some syntax, such as a lookahead."""
    python_only_texts: str
    """A pattern for the texts on which `re2` could be wrong; empty if there are none."""
    undecided_texts: str
    """A pattern for the texts on which both could be wrong; empty if there are none."""


class _Part(NamedTuple):
    python: str
    re2: str
    can_be_empty: bool = False

    def inside(self, before: str, after: str) -> "_Part":
        return _Part(before + self.python + after, before + self.re2 + after, self.can_be_empty)


def translate(pattern: str) -> Translation:
    """Translate a Java pattern, or raise `CupolaError` if its meaning cannot be kept."""
    try:
        return _Parser(pattern).translation()
    except RecursionError:
        raise CupolaError("its pattern is nested too deeply. Simplify it.") from None


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._given = pattern
        self._pattern = _QUOTED_OR_ESCAPED.sub(_unquoted, pattern)
        self._position = 0
        self._flags: set[str] = set()
        self._python_only_texts: set[str] = set()
        self._undecided = CharacterSet()
        self._group_names: list[str | None] = []
        self._referenced_groups: set[int] = set()
        self._groups_that_can_be_empty: set[int] = set()
        # Java may keep what a group captured on a path that it then gave up.
        self._unreliable_groups: set[int] = set()
        self._has_atomic = self._has_empty_loop = self._has_lookbehind = False
        self._is_in_lookbehind = False

    def translation(self) -> Translation:
        whole = self._alternatives()
        if self._position < len(self._pattern):
            self._refuse("a ) with no (")
        if self._referenced_groups & self._unreliable_groups:
            self._refuse("a reference to a group that is repeated, atomic or in a lookaround")
        if self._has_atomic and self._has_empty_loop:
            self._refuse("an atomic part beside the repetition of what can be empty")
        if self._has_lookbehind and whole.can_be_empty:
            self._undecided |= BEYOND_16_BITS  # Java can match between a character's two halves.
        try:
            re.compile(whole.python)
        except (re.error, OverflowError) as error:
            self._refuse(f"a part that cannot be evaluated ({getattr(error, 'msg', error)})")
        python_only = "|".join(sorted(self._python_only_texts))
        undecided = str(self._undecided) if self._undecided.ranges else ""
        return Translation(whole.python, whole.re2, python_only, undecided)

    def _alternatives(self) -> _Part:
        parts = [self._sequence()]
        while self._take(r"\|"):
            parts.append(self._sequence())
        python, re2, can_be_empty = zip(*parts, strict=True)
        return _Part("|".join(python), "|".join(re2), any(can_be_empty))

    def _sequence(self) -> _Part:
        parts = [_Part("", "", can_be_empty=True)]
        while not self._take(r"(?=[|)]|\Z)"):
            if flags := self._take(r"\(\?([ims]*)(?:-([ims]*))?\)"):
                self._set_flags(flags)
            else:
                parts.append(self._anchor() or self._repeated())
        python, re2, can_be_empty = zip(*parts, strict=True)
        return _Part("".join(python), "".join(re2), all(can_be_empty))

    def _anchor(self) -> _Part | None:
        if not (found := self._take(r"[$^]|\\[AzZbB]")):
            return None
        anchor = found[0]
        if anchor in ("^", "$") and "m" in self._flags:
            start = rf"(?<!{~LINE_ENDS})(?!\Z)"
            python = re2 = _NOT_WITHIN_CRLF + (start if anchor == "^" else f"(?!{~LINE_ENDS})")
        elif anchor in ("^", r"\A"):
            python = re2 = r"\A"
        elif anchor == r"\z":
            python, re2 = r"\Z", r"\z"
        elif anchor in ("$", r"\Z"):
            python, re2 = rf"{_NOT_WITHIN_CRLF}(?=(?:\r\n|{LINE_ENDS})?\Z)", r"\z"
            self._python_only_texts.add(rf"{LINE_ENDS}\z")
        else:
            python, re2 = self._word_boundary(is_negated=anchor == r"\B"), anchor
        return _Part(python, re2, can_be_empty=True)

    def _word_boundary(self, is_negated: bool) -> str:
        categories = unicode_categories()
        word = categories["L"] | categories["Nd"] | CharacterSet.of("_")
        self._python_only_texts.add(str(~ASCII))
        self._undecided |= categories["Mn"]  # An accent counts as what it stands on.
        self._has_lookbehind |= is_negated
        boundary = f"(?<={word})(?!{word})|(?<!{word})(?={word})"
        return f"(?!{boundary})" if is_negated else f"(?:{boundary})"

    def _repeated(self) -> _Part:
        first_group = len(self._group_names) + 1
        atom = self._atom()
        if not (found := self._take(r"([?*+]|\{(0|[1-9][0-9]*)(?:,(?:0|[1-9][0-9]*)?)?\})([?+]?)")):
            return atom
        quantifier, mode = found[1], found[3]
        minimum = 1 if quantifier == "+" else int(found[2] or 0)
        if atom.can_be_empty:
            if minimum > 1:  # Java stops at the first empty round, whatever the count.
                self._refuse("a counted repetition of what can be empty")
            self._has_empty_loop = True
        self._distrust_groups(first_group)
        if mode == "+":
            self._has_atomic = True
            repeated = atom.inside("(?>(?>", f"){quantifier})")
        else:
            repeated = atom.inside("", quantifier + mode)
        return repeated._replace(can_be_empty=atom.can_be_empty or minimum == 0)

    def _atom(self) -> _Part:
        if self._take(r"\("):
            return self._group()
        if reference := self._take(r"\\([1-9])(?![0-9])|\\k<(\w+)>"):
            return self._reference(reference)
        if self._take(r"\["):
            characters = self._class()
        elif self._take(r"\."):
            characters = ANY if "s" in self._flags else ~LINE_ENDS
        elif misplaced := self._take(r"[?*+{]"):
            self._refuse(f"a misplaced {misplaced[0]}")
        else:
            characters = self._named_set() or self._cased(CharacterSet.of(self._character()))
        if self._is_in_lookbehind and (characters & BEYOND_16_BITS).ranges:
            self._undecided |= BEYOND_16_BITS  # Java steps back by 16 bits, not by characters.
        return _Part(str(characters), str(characters))

    def _group(self) -> _Part:
        outer = set(self._flags), self._is_in_lookbehind
        first_group = len(self._group_names) + 1
        if flags := self._take(r"\?([ims]*)(?:-([ims]*))?:"):
            self._set_flags(flags)
            kind = "?:"
        elif special := self._take(r"\?(?:<?[=!]|>)"):
            kind = special[0]
            self._has_atomic |= kind == "?>"
            self._is_in_lookbehind |= "<" in kind
            self._has_lookbehind |= "<" in kind
        elif capturing := self._take(r"\?<([a-zA-Z][a-zA-Z0-9]*)>|(?!\?)"):
            if capturing[1] and capturing[1] in self._group_names:
                self._refuse(f"two groups named {capturing[1]}")
            self._group_names.append(capturing[1])
            kind = ""
        else:
            self._refuse("a kind of group, or a flag other than i, m and s, that is not supported")
        group = self._alternatives().inside(f"({kind}", ")")
        if not self._take(r"\)"):
            self._refuse("a ( with no )")
        self._flags, self._is_in_lookbehind = outer
        if kind == "" and group.can_be_empty:
            self._groups_that_can_be_empty.add(first_group)
        if kind in ("", "?:"):
            return group
        self._distrust_groups(first_group)
        return group._replace(can_be_empty=group.can_be_empty or kind != "?>")

    def _reference(self, found: re.Match[str]) -> _Part:
        if "i" in self._flags or self._is_in_lookbehind:
            self._refuse("a reference to a group under (?i) or in a lookbehind")
        if found[2] and found[2] not in self._group_names:
            self._refuse(f"no group named {found[2]}")
        number = int(found[1]) if found[1] else self._group_names.index(found[2]) + 1
        self._referenced_groups.add(number)
        # RE2 would read a number of two digits as octal, so it gets one that it refuses.
        return _Part(
            rf"(?:\{number})", r"(?:\1)", can_be_empty=number in self._groups_that_can_be_empty
        )

    def _class(self) -> CharacterSet:
        is_negated = self._take(r"\^")
        characters = self._union(is_first=True)
        while self._take("&&"):
            if self._take(r"\["):
                characters &= self._class()
            else:
                characters &= self._union(is_first=False)
        if not self._take(r"\]"):
            self._refuse("a character class that does not end where it should")
        return ~characters if is_negated else characters

    def _union(self, is_first: bool) -> CharacterSet:
        """Read a class up to its end or its next `&&`.

        Only its first part may start with `]`, or mix characters with inner classes.
        """
        if self._take("(?=&&)" if is_first else r"(?=[]&])"):
            self._refuse("a && with nothing on one side")
        ranges: list[tuple[int, int]] = []
        while True:
            if is_first and self._take(r"\["):
                ranges += self._class().ranges
            else:
                ranges += (self._named_set() or self._range()).ranges
            if self._take(r"(?=\]|&&)" if is_first else r"(?=[][]|&&)"):
                return CharacterSet.of_ranges(ranges)

    def _range(self) -> CharacterSet:
        first = last = self._character()
        if self._take(r"-(?![][])"):
            last = self._character()
        if last < first:
            self._refuse("a range that runs backwards")
        return self._cased(CharacterSet(((ord(first), ord(last)),)) & ANY)

    def _named_set(self) -> CharacterSet | None:
        found = self._take(r"\\([dwshDWSHV]|v(?!-))|\\([pP])(?:\{(\w+)\}|([A-Z]))")
        if not found:
            return None
        letter, name = found[1] or found[2], found[3] or found[4]
        characters = named_set(name) if name else BY_ESCAPE[letter.lower()]
        if not characters:
            self._refuse(f"{found[0]}, which is not a POSIX class or a Unicode category")
        if name and "i" in self._flags and name.removeprefix("Is") in _CASED_SETS:
            self._refuse(f"{found[0]} under (?i), on which versions of Java disagree")
        return ~characters if letter.isupper() else characters

    def _character(self) -> str:
        if found := self._take(r"\\(?:x([0-9a-fA-F]{2})|x\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4}))"):
            code = int(found[1] or found[2] or found[3], 16)
        elif found := self._take(r"\\0([0-3][0-7]{2}|[0-7]{1,2})"):
            code = int(found[1], 8)
        elif found := self._take(r"\\c([@-Z])"):
            code = ord(found[1]) ^ 0x40
        elif found := self._take(r"\\([tnrfae])"):
            code = ord(_CONTROLS[found[1]])
        elif found := self._take(r"\\[^a-zA-Z0-9]|[^\\]"):
            code = ord(found[0][-1])
        elif found := self._take(r"\\."):
            self._refuse(f"{found[0]}, which is not supported there")
        else:
            self._refuse("an unfinished class or escape")
        if code > sys.maxunicode or chr(code) not in ANY:
            self._refuse(r"a code that is not a whole character, as \x{1F600} is")
        return chr(code)

    def _cased(self, characters: CharacterSet) -> CharacterSet:
        return characters.in_both_cases() if "i" in self._flags else characters

    def _set_flags(self, found: re.Match[str]) -> None:
        self._flags = (self._flags | set(found[1])) - set(found[2] or "")

    def _distrust_groups(self, first: int) -> None:
        self._unreliable_groups.update(range(first, len(self._group_names) + 1))

    def _take(self, syntax: str) -> re.Match[str] | None:
        """Move past this syntax, if it comes next."""
        if found := re.compile(syntax).match(self._pattern, self._position):
            self._position = found.end()
        return found

    def _refuse(self, what: str) -> NoReturn:
        raise CupolaError(f"its pattern {self._given!r} has {what}. Write it another way.")


def _unquoted(found: re.Match[str]) -> str:
    """Spell out the text between `\\Q` and `\\E`, which Java too does before it parses."""
    return found[0] if found[1] is None else "".join(f"\\x{{{ord(c):x}}}" for c in found[1])
