"""Tells `7.left.jpg`, a field of the sample 7, from `cat.7.jpg`, whose id the default naming rule would cut."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.errors import DataError
from tarloom.sources.member_names import folders_and_files, is_from_archive
from tarloom.wording import quote_some

_MAX_FIELDS = 1001
_FEW_FIELDS = 20
_RECURRENT = 3
_RARE = 10
_PART = re.compile(
    r"(?:^|[\W_])(?:image|img|rgb|mask|label|target|gt|seg|depth|flow|left|right|cam|view|frame|input|output|src|tgt"
    r"|lr|hr|audio|video|text|caption|meta|metadata|info|feature|latent|embedding|emb|mean|std|pose|token|cls"
    r"|tar|nii|ome|npy|npz|json|jsonl|txt|csv|jpg|jpeg|png|wav|flac|mp3|mp4|pt|pth)s?(?:$|[\W_\d])"
)
"""Words for a part of a sample, and the first halves of double extensions."""


@dataclass
class _Dotted:
    """The members of one field that has more than an extension."""

    stem: str
    example: str
    count: int
    beside_plain: int
    """Those whose sample also has a member with a bare extension, as `7.json` is beside `7.0.jpg`."""
    numbered: int
    """Those whose id has a digit."""


@dataclass
class DotCensus:
    """The fields that the default naming rule gave. It merges in any order."""

    dotted: dict[str, _Dotted] = field(default_factory=dict)
    plain: int = 0
    """The number of members with a bare extension."""

    def add(self, members: MemberBatch) -> None:
        codes, kinds = members.kinds
        is_named = is_from_archive(members)
        is_dotted = is_named & columns.spread([name != ext for name, ext in kinds], codes, bool)
        found = DotCensus(plain=int(np.count_nonzero(is_named & ~is_dotted)))
        if is_dotted.any():
            ids, names, codes = members["id"].filter(is_dotted), members["name"].filter(is_dotted), codes[is_dotted]
            beside = columns.to_mask(pc.is_in(ids, members["id"].filter(is_named & ~is_dotted)))
            numbered = columns.to_mask(pc.match_substring_regex(folders_and_files(ids)[1], "[0-9]"))
            counts = [np.bincount(own, minlength=len(kinds)) for own in (codes, codes[beside], codes[numbered])]
            for code, row in zip(*np.unique(codes, return_index=True), strict=True):
                (name, ext), example = kinds[code], columns.text(names[row].as_py())
                found.dotted[name] = _Dotted(name.removesuffix(f".{ext}"), example, *(int(n[code]) for n in counts))
        self.merge(found)

    def merge(self, other: "DotCensus") -> None:
        self.plain += other.plain
        for name, new in other.dotted.items():
            old = self.dotted.get(name) or _Dotted(new.stem, new.example, 0, 0, 0)
            sums = old.count + new.count, old.beside_plain + new.beside_plain, old.numbered + new.numbered
            self.dotted[name] = _Dotted(new.stem, min(old.example, new.example), *sums)
        for name in sorted(self.dotted)[_MAX_FIELDS:]:
            del self.dotted[name]

    def check(self) -> None:
        """Stop if the text between the dots of some names may belong to their ids."""
        if doubtful := self._doubtful():
            raise DataError(
                f"Names such as {quote_some(sorted(each.example for each in doubtful)[:3])} have several dots, and the "
                "default rule would end their ids at the first, which merges the files that agree up to there. If all "
                'but the extension is the id, set members.pattern to "{id}.{ext}". If the first dot does end the id, '
                'set it to "{id}.{field}".'
            )

    def _doubtful(self) -> list[_Dotted]:
        unexplained = [f for f in self.dotted.values() if 2 * f.beside_plain < f.count and not _PART.search(f.stem)]
        numbers = [each for each in unexplained if not re.search("[a-z]", each.stem)]
        words = [each for each in unexplained if re.search("[a-z]", each.stem)]
        if len({each.stem for each in unexplained}) == 1 and words and not self.plain:
            return []  # All names end alike, so no two can merge.
        most = max((each.count for each in self.dotted.values()), default=0)
        are_few = len(words) <= _FEW_FIELDS
        doubtful = [each for each in words if not _is_field(each, most, are_few)]
        if all("." not in each.stem for each in doubtful) and _RARE * sum(each.count for each in doubtful) <= most:
            doubtful = []  # The optional fields of samples that are named with dots throughout.
        return doubtful if _count_parts(numbers) else doubtful + numbers


def _is_field(dotted: _Dotted, most: int, are_few: bool) -> bool:
    """A field recurs in other samples. Among few samples, a word after a numbered id will do."""
    follows_number = dotted.numbered == dotted.count and not re.search(r"\d|\.", dotted.stem)
    return dotted.count == most >= _RECURRENT or (
        are_few and (dotted.count >= _RECURRENT or dotted.count == most > 1 or follows_number)
    )


def _count_parts(numbers: list[_Dotted]) -> bool:
    """Whether these count the few files of each sample from 0 or 1, as `7.0.jpg` and `7.1.jpg` do."""
    by_number = defaultdict(list)
    for each in numbers:
        if not (re.fullmatch("[0-9]{1,4}", each.stem) and each.numbered == each.count):
            return False
        by_number[int(each.stem)].append(each)
    first = min(by_number, default=0)
    is_series = first <= 1 and sorted(by_number) == list(range(first, first + len(by_number)))
    # With `1.1.wav` and `1.1.txt`, each number may as well be a sample.
    has_one_kind = all(len(own) == 1 for own in by_number.values())
    recurs = all(each.count >= _RECURRENT for each in by_number.get(first, ()))
    return is_series and has_one_kind and recurs
