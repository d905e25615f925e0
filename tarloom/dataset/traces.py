"""Takes what a manifest, a list of rejects or a report quotes of removed samples out of it."""

import ast
import html
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from tarloom import columns
from tarloom.dataset.manifest import Change, Kind, Manifest, TableReport
from tarloom.dataset.takedowns import Takedowns
from tarloom.formats.base import FieldInfos
from tarloom.hashing import raw
from tarloom.model import FieldInfo

Label = tuple[bytes, bytes]
"""A field and one of its classes."""

_MIN_LITERAL = 3
"""A shorter one, such as `0` or `en`, stands in many texts and tells nothing of anyone."""
_EXAMPLES = re.compile(r": '.*", re.DOTALL)
_RESULT_NUMBER = re.compile(r"_[0-9]+$")
_QUOTING_SECTIONS = re.compile(r'<section id="(previews|rejects|tables|warnings|members)">.*?</section>', re.DOTALL)
_SECTIONS = re.compile(r"<section id=.*?</section>", re.DOTALL)


class Traces(Struct, frozen=True):
    """The words that must not outlast a takedown. They are bytes, since a label need not be UTF-8."""

    literals: frozenset[bytes] = frozenset()
    """Those of its condition."""
    labels: frozenset[Label] = frozenset()
    """The classes that only removed samples had."""
    is_repair: bool = False
    """A repair removes no sample, but what it backs up may be a copy from before a takedown."""

    def blanked(self, text: str) -> str:
        return _pattern(self, is_html=False).sub("...", text)

    def in_manifest(self, manifest: Manifest) -> Manifest:
        """Return it without the words, and without examples: nothing tells which sample an example is from."""
        return replace(
            manifest,
            fields=self.in_fields(manifest.fields),
            own_fields=None if manifest.own_fields is None else self.in_fields(manifest.own_fields),
            skipped={reason: Kind(kind.count, []) for reason, kind in manifest.skipped.items()},
            tables=list(map(_without_keys, manifest.tables)),
            warnings=self._in_warnings(manifest.warnings),
            history=list(map(self._in_change, manifest.history)),
        )

    def _in_change(self, change: Change) -> Change:
        return replace(
            change,
            fields=self.in_fields(change.fields),
            where=change.where and without_literals(change.where),
            not_found=change.not_found and Kind(change.not_found.count, []),
            tables=list(map(_without_keys, change.tables)),
            warnings=self._in_warnings(change.warnings),
        )

    def _in_warnings(self, warnings: list[str]) -> list[str]:
        return list(dict.fromkeys(self.blanked(_EXAMPLES.sub("", warning)) for warning in warnings))

    def in_fields(self, fields: FieldInfos) -> dict[str, FieldInfo]:
        """Rename the classes. Each keeps its number, so that no other sample's changes."""

        def renamed(name: str, classes: list[str]) -> list[str]:
            return [f"removed-{n}" if (raw(name), raw(each)) in self.labels else each for n, each in enumerate(classes)]

        return {
            name: replace(info, classes=info.classes and renamed(name, info.classes)) for name, info in fields.items()
        }

    def in_rejects(self, data: bytes, removed: Takedowns) -> bytes:
        """Leave a removed sample its id and its reason. The other lines lose only the words."""
        return b"".join(self._in_reject(line, removed) for line in data.splitlines(keepends=True))

    def _in_reject(self, line: bytes, removed: Takedowns) -> bytes:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            old = json.loads(line)
            # Earlier releases recorded no origins, and `map` numbers its results.
            ids = [old["id"], *old.get("origins", [_RESULT_NUMBER.sub("", old["id"])])]
            if any(removed.has_id(raw(id)) for id in ids):
                new = old | {"detail": "", "members": []}
            else:
                members = [member | {"name": self.blanked(member["name"])} for member in old["members"]]
                new = old | {"detail": self.blanked(old["detail"]), "members": members}
            return line if new == old else json.dumps(new).encode() + b"\n"
        return raw(self.blanked(columns.text(line)))

    def in_report(self, page: bytes) -> bytes:
        """Edit the sections that tarloom wrote. What a user has added around them stays."""
        words = _pattern(self, is_html=True)

        def in_section(section: re.Match[str]) -> str:
            return re.sub(r">[^<]+", lambda text: words.sub("...", text[0]), section[0])

        return raw(_SECTIONS.sub(in_section, _QUOTING_SECTIONS.sub("", columns.text(page))))

    def in_card(self, card: bytes) -> bytes:
        """Rename the classes in a card's header, where `datasets` has them as `'3': label`."""
        header, mark, body = columns.text(card).partition("\n---")
        for _, label in sorted(self.labels):
            entry = rf"""(?m)^( +'([0-9]+)': )['"]?{re.escape(columns.text(label))}['"]?$"""
            header = re.sub(entry, r"\1removed-\2", header)
        return raw(header + mark + body)


@lru_cache(maxsize=2)
def _pattern(traces: Traces, is_html: bool) -> re.Pattern[str]:
    texts = set(map(columns.text, traces.literals))
    texts |= {columns.text(label) for _, label in traces.labels}
    spellings = (html.escape(text).replace("&#x27;", "&#39;") if is_html else text for text in texts)
    words = sorted((text for text in spellings if len(text) >= _MIN_LITERAL), key=lambda text: (-len(text), text))
    return re.compile("|".join(map(_as_word, words)) or "(?!)", re.IGNORECASE)


def _as_word(text: str) -> str:
    """Return a regex that finds `cat`, but not in `duplicate`."""
    before, after = ("(?<![^\\W_])" if text[0].isalnum() else "", "(?![^\\W_])" if text[-1].isalnum() else "")
    return f"{before}{re.escape(text)}{after}"


def _without_keys(table: TableReport) -> TableReport:
    unmatched, lacking = Kind(table.rows_without_sample.count, []), Kind(table.samples_without_row.count, [])
    return replace(table, rows_without_sample=unmatched, samples_without_row=lacking)


def _constants(tree: ast.AST) -> Iterable[ast.Constant]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Constant))


def _parsed(expression: str) -> ast.AST:
    return ast.parse(f"({expression}\n)", mode="eval")


def literals_in(expression: str) -> frozenset[bytes]:
    """Return the texts and numbers in an expression, but for the keys of its paths."""
    tree = _parsed(expression)
    keys = {node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
    values = (node.value for node in _constants(tree) if node not in keys)
    return frozenset(raw(str(value)) for value in values if type(value) in (str, int, float))


def without_literals(expression: str) -> str:
    """Return `json.email == ...` for `json.email == "a@example.org"`."""
    try:
        tree = _parsed(expression)
    except SyntaxError:  # The manifest was edited.
        return "..."
    for node in _constants(tree):
        node.value = ...
    return ast.unparse(tree)
