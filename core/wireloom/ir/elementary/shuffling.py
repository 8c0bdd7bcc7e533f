"""A shuffled order that is computed one row at a time, so that no replica has to store a permutation."""

from functools import cache, partial
from typing import Any

import numpy as np

from wireloom.ir.node import Node, Operand, Primitive
from wireloom.ir.operators import implements
from wireloom.ir.primitives import elementwise as e

MOST_ROWS = 2**31
"""Keys and row numbers have 31 bits, so that no product overflows."""
_MULTIPLIER = 1_664_525
_INCREMENT = 1_013_904_223
"""The linear congruential generator that gives each round its own key."""


def shuffled_numbers(place: Any, key: Any, count: int) -> Any:
    return _scrambled(*_bits_and_rounds(count), place, key, count)


@implements(shuffled_numbers)
def _shuffled(place: Operand, key: Operand, count: int) -> Node:
    args = e.promote(place, key, count, least="i")
    if args[0].kind != "i":
        raise TypeError("a place and a key must be integers")
    return e.apply(_primitive(*_bits_and_rounds(count)), args, "i")


def _bits_and_rounds(count: int) -> tuple[int, int]:
    # A round has fewer ways to scramble a few bits, so short tables get more.
    return max((count - 1).bit_length() - 1, 0), 8 if count > 32 else 16


@cache
def _primitive(bits: int, rounds: int) -> Primitive:
    """The rounds are hundreds of operations. As one primitive they are spelt out once, however many blocks shuffle."""
    scrambled = partial(_scrambled, bits, rounds)
    return e.elementwise(f"shuffled_{bits}_{rounds}", scrambled, expansion=scrambled)


def _scrambled(bits: int, rounds: int, place: Any, key: Any, count: Any) -> Any:
    """Permute the numbers below `count`, which is at most twice 2**bits.

    Two operations permute the numbers below a power of two: multiplying by an odd number, and an exclusive or with the
    high bits. The largest such range covers at least half of the rows. The rounds scramble that range from each end of
    the rows in turn, and so reach every row.
    """
    mask = 2**bits - 1
    for turn in range(rounds):
        key = (key * _MULTIPLIER + _INCREMENT) & (MOST_ROWS - 1)
        key = key ^ (key >> 15)
        if turn % 2:
            place = count - 1 - place
        else:
            place = place + ((key * count) >> 31)
            place = np.where(place >= count, place - count, place)
        mixed = ((place ^ (key >> 7)) * (key | 1)) & mask
        place = np.where(place <= mask, mixed ^ (mixed >> ((bits + 1) // 2)), place)
    return place
