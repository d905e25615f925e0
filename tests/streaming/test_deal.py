"""Who divides an epoch under accelerate, without PyTorch."""

import pytest

from tarloom import ConfigError
from tarloom.streaming.deal import Deal
from tarloom.streaming.frameworks import Callers, Division
from tarloom.streaming.settings import Settings
from tarloom.streaming.share import Remaining

TRAINING = Settings(*[None] * len(Settings._fields))._replace(drop_last=True)


def deal_under(division, settings=TRAINING, is_given=False):
    return Deal.under(Callers(batch_size=4, division=division), settings, 1, 3, is_given=is_given)


@pytest.mark.parametrize(
    ("division", "rank", "world_size", "stop"),
    [(None, 1, 3, 50), (Division(3, 4), 0, 1, 48), (Division(3, 5, 1), 0, 1, 45), (Division(3, 5, 1, True), 1, 3, 45)],
)
def test_an_epoch_is_divided_once_and_needs_no_filling(division, rank, world_size, stop):
    deal = deal_under(division)
    assert (deal.rank, deal.world_size, deal.trimmed(Remaining(0, 50)).stop) == (rank, world_size, stop)


def test_a_rank_leaves_the_places_of_the_others_empty():
    spaced = deal_under(Division(3, 2, 1, is_direct=True)).spaced(iter("abcd"))
    assert "".join(each or "." for each in spaced) == "..ab....cd.."


@pytest.mark.parametrize(
    ("division", "settings", "is_given", "message"),
    [
        (Division(3, 4), TRAINING, True, "Leave rank and world_size out"),
        (Division(3, 1), TRAINING._replace(batch_size=4), False, "would cut the batches"),
        (Division(3, 4, loses_batches=True), TRAINING, False, "loses some at a resume"),
        (Division(3, 4, 1), TRAINING._replace(drop_last=False), False, "would repeat samples"),
    ],
)
def test_a_doubt_is_an_error_with_the_line_to_write(division, settings, is_given, message):
    with pytest.raises(ConfigError, match=rf"{message}.*accelerator\.prepare\(model, optimizer\)"):
        deal_under(division, settings, is_given).trimmed(Remaining(0, 50))
