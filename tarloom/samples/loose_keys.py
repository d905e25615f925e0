"""Finds the samples of table keys that fit none as they stand.

Such a key may have Windows separators, another Unicode form, or more folders in front. It is guessed at in each of
its shorter spellings, and the claims on those become claims on the key, with ranks behind every exact one.
"""

import unicodedata

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch
from tarloom.columns import Array, Ints, Mask
from tarloom.tar.entries import clean_names

BY_ID, BY_NAME, BY_NAME_PART = range(3)
RANKS_PER_DISTANCE = 3
"""A claim's rank is one of the three above, plus this many times its distance."""
EXACT, RESPELLED = range(2)
"""The first two distances. Those beyond are for keys that had folders in front: the shorter the rest, the further."""

_MAX_FOLDERS = 32
_MAX_RIVALS = 8
_ROOTED = r"^([/\\~]|\.\.[/\\]|[A-Za-z][A-Za-z0-9+.-]*:[/\\])"


def is_rooted(keys: Array) -> Mask:
    """Return which keys are absolute paths or URLs, and so come from another place than the archive."""
    return columns.to_mask(pc.match_substring_regex(keys, _ROOTED))


def _is_beyond_ascii(keys: Array) -> Mask:
    offsets, letters = columns.offsets_and_bytes(keys)
    if letters.max(initial=0) < 128:
        return np.zeros(len(keys), np.bool_)
    return columns.run_sums(letters >= 128, offsets) > 0


def respelled(keys: Array) -> Array:
    """Return the keys with forward slashes, in Unicode's composed form."""
    if columns.contains(keys, b"\\").any():
        keys = clean_names(pc.replace_substring(keys, "\\", "/"))
    rows = np.flatnonzero(_is_beyond_ascii(keys))
    composed = (unicodedata.normalize("NFC", key) for key in columns.to_texts(keys.take(rows)))
    return columns.replaced(keys, rows, columns.from_texts(composed))


def may_fit_loosely(keys: Array) -> Mask:
    return columns.contains(keys, b"/") | columns.contains(keys, b"\\") | _is_beyond_ascii(keys)


def guesses_of(rows: Batch) -> Batch:
    """Return each spelling of the rows' keys as `guess`, with its `key`, its `distance` and the `max_rank` it fits."""
    rows = rows.take(columns.first_rows(*columns.codes_of(rows["key"])))
    offsets, letters = columns.offsets_and_bytes(rows["key"])
    paths_start = offsets[:-1] + rows.numbers("prefix_length")
    prefixes = respelled(columns.substrings(letters, offsets[:-1], paths_start))
    paths = respelled(columns.substrings(letters, paths_start, offsets[1:]))
    left = np.arange(len(rows))
    found = [_guesses(rows["key"], prefixes, paths, np.full(len(rows), RESPELLED), np.full(len(rows), BY_NAME_PART))]
    while len(found) <= _MAX_FOLDERS and (in_folder := columns.contains(paths, b"/")).any():
        paths, left = (
            pc.replace_substring_regex(paths.filter(in_folder), "^[^/]*/", "", max_replacements=1),
            left[in_folder],
        )
        folders = np.minimum(pc.count_substring(paths, "/").to_numpy().astype(np.int64), _MAX_FOLDERS)
        # `val/1.jpg` is not `train/1.jpg`. Only an absolute path that shares a folder may differ at both starts.
        max_ranks = np.where(columns.to_mask(rows["is_rooted"])[left] & (folders > 0), BY_NAME_PART, BY_NAME)
        distances = RESPELLED + 1 + _MAX_FOLDERS - folders
        found.append(_guesses(rows["key"].take(left), prefixes.take(left), paths, distances, max_ranks))
    return Batch.concat(found)


def _guesses(keys: Array, prefixes: Array, paths: Array, distances: Ints, max_ranks: Ints) -> Batch:
    return Batch.of(guess=columns.joined(prefixes, paths), key=keys, distance=distances, max_rank=max_ranks)


def claims_on_guesses(guesses: Batch, claims: Batch) -> Batch:
    """Turn the claims on guesses into claims on their keys. A few are enough to show that a key is ambiguous."""
    claims = claims.take(np.asarray(pc.sort_indices(claims["id"]), np.int64))  # The same few in every run.
    codes, count = columns.codes_of(columns.concat([guesses["guess"], claims["key"]]))
    guess_codes, claim_codes = codes[: len(guesses)], codes[len(guesses) :]
    ranks = claims.numbers("rank") % RANKS_PER_DISTANCE
    counts = np.bincount(claim_codes, minlength=count)
    taken = np.minimum(counts, _MAX_RIVALS)[guess_codes]
    chosen = np.lexsort((ranks, claim_codes))[columns.ranges(columns.starts_of(counts)[guess_codes], taken)]
    guesses = guesses.take(np.repeat(np.arange(len(guesses)), taken))
    found = Batch.of(
        key=guesses["key"],
        rank=guesses.numbers("distance") * RANKS_PER_DISTANCE + ranks[chosen],
        id=claims["id"].take(chosen),
    )
    return found.filter(ranks[chosen] <= guesses.numbers("max_rank"))


def without_repeats(claims: Batch) -> Batch:
    """A sample may claim a key in several spellings, and is not its own rival."""
    return claims.take(columns.first_rows(*columns.codes_of(claims["key"], claims["rank"], claims["id"])))


def differs_at_both_starts(ranks: Ints) -> Mask:
    """Return which claims hold only after folders were taken off both the key and the member's name."""
    distances, kinds = np.divmod(ranks, RANKS_PER_DISTANCE)
    return np.asarray((distances > RESPELLED) & (kinds == BY_NAME_PART), np.bool_)
