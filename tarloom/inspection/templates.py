"""The ways in which a name may hold an id and a field, and their spelling as a regex or a pattern.

In the snippets here, `«` and `»` enclose a part of the id. They become the groups id, id2 and id3.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

_ID_GROUPS = ("id", "id2", "id3")
_EXT = r"\.[^./]+(?:\.gz)?"
_FIELD_SEPARATORS = "_-."
_DEEPEST_FIELD_FOLDER = 5
_MAX_ID_TOKENS = 8


@dataclass(frozen=True)
class Level:
    """What one folder of a name means, or any number of them."""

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


Place = Literal["extension", "dotted", "prefix", "middle", "suffix", "file name", "after folder name"]


@dataclass(frozen=True)
class Cut:
    """How a file name parts into id and field. `spellings` are lists of patterns that may say the same."""

    place: Place
    regex: str
    spellings: tuple[tuple[str, ...], ...] = ()

    def with_extension_in_field(self) -> "Cut | None":
        """For when `1_left.png` lies next to `1_left.json`."""
        if self.place not in ("suffix", "file name", "after folder name"):
            return None
        spellings = tuple(tuple(p.replace("{field}.{ext}", "{field}") for p in each) for each in self.spellings)
        for closing in (")", "))?"):
            if self.regex.endswith(closing + _EXT):
                rest = f"(?:{_EXT})?" if closing != ")" else ""
                return Cut(self.place, self.regex.removesuffix(closing + _EXT) + _EXT + closing + rest, spellings)
        return None


AT_FIRST_DOT = Cut("dotted", r"«[^./]+»\.(?P<field>[^/]+)", (("«».{ext}",), ("«».{field}",)))
AT_LAST_DOT = Cut("extension", f"«[^/]+?»(?:{_EXT})?", (("«».{ext}",), ("«».{ext}", "«»")))


@dataclass(frozen=True)
class Template:
    levels: tuple[Level, ...]
    cut: Cut

    def regex(self) -> str | None:
        """None if the id falls into more parts than a rule can have."""
        text = "".join(level.regex for level in self.levels) + self.cut.regex
        text = text.replace(f"»/{ALL_KEPT.regex}", "(?:/.+)?»/").replace(f"{ALL_KEPT.regex}«", "«(?:.+/)?")
        text = text.replace("»/«", "/")
        for group in _ID_GROUPS:
            text = text.replace("«", f"(?P<{group}>", 1).replace("»", ")", 1)
        return None if "«" in text else text

    def patterns(self) -> Iterator[list[str]]:
        """Lists of patterns that may or may not group names as the regex does."""
        folders = [level.pattern for level in self.levels if level.pattern]
        if len(folders) == len(self.levels):
            for spelling in self.cut.spellings:
                numbered = [_numbered("".join(folders) + pattern) for pattern in spelling]
                if not any("«" in pattern for pattern in numbered):
                    yield numbered


def _numbered(pattern: str) -> str:
    # Only {id} can span folders, so only the first run of parts is joined.
    pattern = re.sub("«»(?:/«»)*", "«»", pattern, count=1)
    for group in _ID_GROUPS:
        pattern = pattern.replace("«»", f"{{{group}}}", 1)
    return pattern


def stem_of(name: str) -> str:
    return re.sub(f"{_EXT}$", "", name.rpartition("/")[2])


def candidates(names: Sequence[str]) -> Iterator[Template]:
    """Every template worth trying on these names, the plainer ones first."""
    folders = [name.split("/")[:-1] for name in names]
    plans = list(_folder_plans(folders))
    for cut in (AT_FIRST_DOT, AT_LAST_DOT):
        for levels in plans:
            if FIELD not in levels or cut is AT_LAST_DOT:
                yield Template(levels, cut)
    if any(folders):
        yield from _folder_per_sample()
    for cut in _stem_cuts([stem_of(name) for name in names]):
        yield from (Template(levels, cut) for levels in plans if FIELD not in levels)


def _folder_plans(folders: list[list[str]]) -> Iterator[tuple[Level, ...]]:
    yield (ALL_KEPT,)
    if len(set(map(tuple, folders))) < 2:
        return
    for depth in range(_DEEPEST_FIELD_FOLDER):
        if len({parts[depth] for parts in folders if len(parts) > depth}) > 1:
            yield from ((*[KEPT] * depth, role, ALL_KEPT) for role in (SKIPPED, FIELD))
    yield (ALL_KEPT, FIELD)
    yield from ((ALL_SKIPPED, *last) for last in ((KEPT,), (FIELD, KEPT), (), (FIELD,), (KEPT_WITHOUT_NUMBER,)))


def _folder_per_sample() -> Iterator[Template]:
    for mark in _FIELD_SEPARATORS:
        regex = f"«[^/]+»/(?P=id){_escaped(mark)}(?P<field>[^/]+?){_EXT}"
        yield Template((ALL_SKIPPED,), Cut("after folder name", regex, ((f"«»/{{id}}{mark}{{field}}.{{ext}}",),)))
    yield Template((), Cut("file name", f"«.+»/(?P<field>[^/]+?){_EXT}", (("«»/{field}.{ext}",),)))


def _escaped(mark: str) -> str:
    return r"\." if mark == "." else mark


def _stem_cuts(stems: list[str]) -> Iterator[Cut]:
    for mark in _FIELD_SEPARATORS:
        counts = Counter(stem.count(mark) for stem in stems if mark in stem)
        if counts.total() >= len(stems) / 10:
            most = max((n for n, times in counts.items() if times >= counts.total() / 20), default=1)
            yield from _token_cuts(mark, min(most, _MAX_ID_TOKENS))
            yield from _known_suffix_cuts(mark, stems)
    yield Cut("prefix", rf"(?P<field>[A-Za-z]+)«\d[^/]*?»{_EXT}")
    yield Cut("suffix", rf"«[^/]*\d»(?P<field>[A-Za-z]+){_EXT}")
    yield Cut("suffix", rf"«\d+»(?P<field>[A-Za-z][^/]*?)?{_EXT}")


def _token_cuts(mark: str, most_marks: int) -> Iterator[Cut]:
    sep, token = _escaped(mark), f"[^/{mark}]+"
    field, rest = f"(?P<field>{token})", "[^/]+?"
    yield Cut("prefix", f"{field}{sep}«{rest}»{_EXT}", ((f"{{field}}{mark}«».{{ext}}",),))
    for count in range(1, most_marks + 1):
        head = token + (f"(?:{sep}{token}){{{count - 1}}}" if count > 1 else "")
        parts = mark.join(["«»"] * count)
        with_field = f"{parts}{mark}{{field}}.{{ext}}"
        spellings = ((f"«»{mark}{{field}}.{{ext}}",), (with_field,), (with_field, f"{parts}.{{ext}}"))
        yield Cut("suffix", f"«{head}»(?:{sep}(?P<field>{rest}))?{_EXT}", spellings)
        if count < most_marks:
            middle = f"{parts}{mark}{{field}}{mark}«».{{ext}}"
            yield Cut("middle", f"«{head}»{sep}{field}{sep}«{rest}»{_EXT}", ((middle,),))
    if most_marks > 1:
        yield Cut("suffix", f"«[^/]+»{sep}(?P<field>{token}?){_EXT}")
        yield Cut("suffix", rf"«(?:[^/]*{sep})?\d+»(?:{sep}(?P<field>{rest}))?{_EXT}")
        yield Cut("prefix", rf"(?P<field>{rest}){sep}«\d[^/]*?»{_EXT}")
        yield Cut("middle", f"«[^/]+»{sep}{field}{sep}«{token}?»{_EXT}")


def _known_suffix_cuts(mark: str, stems: list[str]) -> Iterator[Cut]:
    """For ids of uneven shape, where some files add a word to the name of another: `a_b.jpg`, `a_b_mask.png`."""
    known = set(stems)
    endings = Counter(
        stem[at + 1 :] for stem in known for at, char in enumerate(stem) if char == mark and stem[:at] in known
    )
    words = sorted(word for word, count in endings.most_common(8) if count > 1 and re.fullmatch(r"\w+", word))
    if words:
        yield Cut("suffix", f"«[^/]+?»(?:{_escaped(mark)}(?P<field>{'|'.join(words)}))?{_EXT}")
