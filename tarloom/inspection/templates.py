"""Templates for where a member's name holds the id and the field, and their regexes and patterns.

In the snippets here, `«` and `»` enclose a part of the id. They become the groups id, id2 and id3.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

ID_GROUPS = ("id", "id2", "id3")
_EXT = r"\.[^./]+(?:\.gz)?"
_FIELD_SEPARATORS = "_-."
_MAX_FIELD_DEPTH = 5
_MAX_ID_TOKENS = 8


@dataclass(frozen=True)
class Level:
    """The part of a template that matches one folder, or any number of them."""

    regex: str
    pattern: str | None


KEPT = Level("«[^/]+»/", "«»/")
ALL_KEPT = Level("(?:«.+»/)?", "«»/")
SKIPPED = Level("[^/]+/", "*/")
ALL_SKIPPED = Level("(?:.*/)?", "**/")
FIELD = Level("(?P<field>[^/]+)/", "{field}/")
KEPT_WITHOUT_NUMBER = Level(r"«[^/]+?»(?:_\d+)?/", None)


def named_level(group: str, *, is_kept: bool, ending: str = "") -> Level:
    regex = f"(?P<{group}>[^/]+){re.escape(ending)}"
    return Level(f"«{regex}»/", None) if is_kept else Level(f"{regex}/", f"{{{group}}}{ending}/")


FieldPosition = Literal["extension", "dotted", "prefix", "middle", "suffix", "file name", "after folder name"]


@dataclass(frozen=True)
class FilePart:
    """The part of a template that matches the file name. `patterns` are lists that may be equivalent to `regex`."""

    position: FieldPosition
    regex: str
    patterns: tuple[tuple[str, ...], ...] = ()

    def with_extension_in_field(self) -> "FilePart | None":
        """Return a variant whose field includes the extension, for `1_left.png` next to `1_left.json`."""
        if self.position not in ("suffix", "file name", "after folder name"):
            return None
        patterns = tuple(tuple(p.replace("{field}.{ext}", "{field}") for p in each) for each in self.patterns)
        for closing in (")", "))?"):
            if self.regex.endswith(closing + _EXT):
                rest = f"(?:{_EXT})?" if closing != ")" else ""
                return FilePart(
                    self.position, self.regex.removesuffix(closing + _EXT) + _EXT + closing + rest, patterns
                )
        return None


AT_FIRST_DOT = FilePart("dotted", r"«[^./]+»\.(?P<field>[^/]+)", (("«».{ext}",), ("«».{field}",)))
AT_LAST_DOT = FilePart("extension", f"«[^/]+?»(?:{_EXT})?", (("«».{ext}",), ("«».{ext}", "«»")))


@dataclass(frozen=True)
class Template:
    levels: tuple[Level, ...]
    file_part: FilePart

    def regex(self) -> str | None:
        """Return the regex, or None if the id has more parts than a rule allows."""
        text = "".join(level.regex for level in self.levels) + self.file_part.regex
        text = text.replace(f"»/{ALL_KEPT.regex}", "(?:/.+)?»/").replace(f"{ALL_KEPT.regex}«", "«(?:.+/)?")
        text = text.replace("»/«", "/")
        for group in ID_GROUPS:
            text = text.replace("«", f"(?P<{group}>", 1).replace("»", ")", 1)
        return None if "«" in text else text

    def patterns(self) -> Iterator[list[str]]:
        """Yield lists of patterns. The caller must check that they group names as the regex does."""
        folders = [level.pattern for level in self.levels if level.pattern]
        if len(folders) == len(self.levels):
            for alternative in self.file_part.patterns:
                numbered = [_number_id_groups("".join(folders) + pattern) for pattern in alternative]
                if not any("«" in pattern for pattern in numbered):
                    yield numbered


def _number_id_groups(pattern: str) -> str:
    # Only {id} can span folders, so only the first run of parts is joined.
    pattern = re.sub("«»(?:/«»)*", "«»", pattern, count=1)
    for group in ID_GROUPS:
        pattern = pattern.replace("«»", f"{{{group}}}", 1)
    return pattern


def stem_of(name: str) -> str:
    return re.sub(f"{_EXT}$", "", name.rpartition("/")[2])


def candidates(names: Sequence[str]) -> Iterator[Template]:
    """Yield the templates to try on these names, the simpler ones first."""
    folders = [name.split("/")[:-1] for name in names]
    choices = list(_level_choices(folders))
    for file_part in (AT_FIRST_DOT, AT_LAST_DOT):
        for levels in choices:
            if FIELD not in levels or file_part is AT_LAST_DOT:
                yield Template(levels, file_part)
    if any(folders):
        yield from _folder_per_sample()
    for file_part in _stem_parts([stem_of(name) for name in names]):
        yield from (Template(levels, file_part) for levels in choices if FIELD not in levels)


def _level_choices(folders: list[list[str]]) -> Iterator[tuple[Level, ...]]:
    yield (ALL_KEPT,)
    if len(set(map(tuple, folders))) < 2:
        return
    for depth in range(_MAX_FIELD_DEPTH):
        if len({parts[depth] for parts in folders if len(parts) > depth}) > 1:
            yield from ((KEPT,) * depth + (role, ALL_KEPT) for role in (SKIPPED, FIELD))
    yield (ALL_KEPT, FIELD)
    yield from ((ALL_SKIPPED, *last) for last in ((KEPT,), (FIELD, KEPT), (), (FIELD,), (KEPT_WITHOUT_NUMBER,)))


def _folder_per_sample() -> Iterator[Template]:
    for separator in _FIELD_SEPARATORS:
        regex = f"«[^/]+»/(?P=id){_escape(separator)}(?P<field>[^/]+?){_EXT}"
        yield Template(
            (ALL_SKIPPED,), FilePart("after folder name", regex, ((f"«»/{{id}}{separator}{{field}}.{{ext}}",),))
        )
    yield Template((), FilePart("file name", f"«.+»/(?P<field>[^/]+?){_EXT}", (("«»/{field}.{ext}",),)))


def _escape(separator: str) -> str:
    return r"\." if separator == "." else separator


def _stem_parts(stems: list[str]) -> Iterator[FilePart]:
    for separator in _FIELD_SEPARATORS:
        counts = Counter(stem.count(separator) for stem in stems if separator in stem)
        if counts.total() >= len(stems) / 10:
            max_count = max((n for n, times in counts.items() if times >= counts.total() / 20), default=1)
            yield from _token_parts(separator, min(max_count, _MAX_ID_TOKENS))
            yield from _known_suffix_parts(separator, stems)
    yield FilePart("prefix", rf"(?P<field>[A-Za-z]+)«\d[^/]*?»{_EXT}")
    yield FilePart("suffix", rf"«[^/]*\d»(?P<field>[A-Za-z]+){_EXT}")
    yield FilePart("suffix", rf"«\d+»(?P<field>[A-Za-z][^/]*?)?{_EXT}")


def _token_parts(separator: str, max_separators: int) -> Iterator[FilePart]:
    sep, token = _escape(separator), f"[^/{separator}]+"
    field, rest = f"(?P<field>{token})", "[^/]+?"
    yield FilePart("prefix", f"{field}{sep}«{rest}»{_EXT}", ((f"{{field}}{separator}«».{{ext}}",),))
    for count in range(1, max_separators + 1):
        head = token + (f"(?:{sep}{token}){{{count - 1}}}" if count > 1 else "")
        parts = separator.join(["«»"] * count)
        with_field = f"{parts}{separator}{{field}}.{{ext}}"
        patterns = ((f"«»{separator}{{field}}.{{ext}}",), (with_field,), (with_field, f"{parts}.{{ext}}"))
        yield FilePart("suffix", f"«{head}»(?:{sep}(?P<field>{rest}))?{_EXT}", patterns)
        if count < max_separators:
            middle = f"{parts}{separator}{{field}}{separator}«».{{ext}}"
            yield FilePart("middle", f"«{head}»{sep}{field}{sep}«{rest}»{_EXT}", ((middle,),))
    if max_separators > 1:
        yield FilePart("suffix", f"«[^/]+»{sep}(?P<field>{token}?){_EXT}")
        yield FilePart("suffix", rf"«(?:[^/]*{sep})?\d+»(?:{sep}(?P<field>{rest}))?{_EXT}")
        yield FilePart("prefix", rf"(?P<field>{rest}){sep}«\d[^/]*?»{_EXT}")
        yield FilePart("middle", f"«[^/]+»{sep}{field}{sep}«{token}?»{_EXT}")


def _known_suffix_parts(separator: str, stems: list[str]) -> Iterator[FilePart]:
    """Yield a part for files that add a word to the name of another, as in `a_b.jpg` and `a_b_mask.png`."""
    known = set(stems)
    endings = Counter(
        stem[at + 1 :] for stem in known for at, char in enumerate(stem) if char == separator and stem[:at] in known
    )
    words = sorted(word for word, count in endings.most_common(8) if count > 1 and re.fullmatch(r"\w+", word))
    if words:
        yield FilePart("suffix", f"«[^/]+?»(?:{_escape(separator)}(?P<field>{'|'.join(words)}))?{_EXT}")
