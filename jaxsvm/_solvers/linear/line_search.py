"""Find the minimum along a line, in each lane.

The *gain* at a length is how much the slope has risen, as a share of its initial size. It grows
with the length, and is 1 at the minimum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.choice import ops, xp

# A line search ends when this share of the slope is left. Looser searches cost more steps than
# they save.
SLOPE_LEFT = 0.15
INTERPOLATIONS, MOST_TRIALS = 6, 40
MOST_EXTRAPOLATION = 10
# An accelerator first tries these multiples of the guess. Each later round tries as many, evenly
# spaced in their logarithms, between the two that enclose the minimum.
FIRST_LENGTHS = (1.0, 1e-7, 1e-4, 1e-2, 0.125, 0.5, 4.0, 300.0)
ROUNDS = 3
# With no such length on one side, a round reaches this many times further.
OPEN_REACH = 1e6


class _Search(NamedTuple):
    length: Array
    short: Array
    short_gain: Array
    long: Array
    long_gain: Array
    done: Array
    trials: Array


def _next_trial(search: _Search, gain: Array) -> _Search:
    """Bracket the length at which the slope has gained all of its initial size (gain = 1).

    Lengths span ten orders of magnitude, so the interpolation is in logarithms.
    """
    over = ~(gain <= 1)
    short = xp.where(over, search.short, search.length)
    short_gain = xp.where(over, search.short_gain, gain)
    long = xp.where(over, search.length, search.long)
    long_gain = xp.where(over, gain, search.long_gain)

    share = xp.where(short_gain > 0, -xp.log(short_gain) / xp.log(long_gain / short_gain), 0.5)
    # Where the slope is nearly a step function interpolation crawls, so it gives way to bisection,
    # and the search for a bracket to ever longer strides.
    share = xp.where(search.trials < INTERPOLATIONS, xp.clip(share, 0.1, 0.9), 0.5)
    between = short * (long / short) ** share
    stride = xp.minimum(1 + search.trials**2, MOST_EXTRAPOLATION).astype(gain.dtype)
    shrunk, grown = xp.clip(gain, stride, 1e6), xp.clip(gain, 1 / MOST_EXTRAPOLATION, 1 / stride)
    proportional = search.length / xp.where(over, shrunk, grown)
    length = xp.where((short > 0) & xp.isfinite(long), between, proportional)
    done = search.done | (abs(gain - 1) <= SLOPE_LEFT) | xp.isnan(gain)
    length = xp.where(done, search.length, length)
    return _Search(length, short, short_gain, long, long_gain, done, search.trials + 1)


def search_in_turn(gain_at: Callable[[Array], Array], guess: Array, moving: Array) -> Array:
    """Try one length after another, until every lane that is `moving` has a good one."""
    zero = xp.zeros_like(guess)
    search = ops.while_loop(
        lambda search: ~search.done.all() & (search.trials < MOST_TRIALS),
        lambda search: _next_trial(search, gain_at(search.length)),
        _Search(guess, zero, zero, zero + xp.inf, zero + xp.inf, ~moving, xp.int32(0)),
    )
    return xp.where(search.done, search.length, search.short)


class _Bracket(NamedTuple):
    short: Array
    short_gain: Array
    long: Array
    long_gain: Array

    def narrowed(self, length: Array, gain: Array) -> "_Bracket":
        inside, under = (self.short < length) & (length < self.long), gain <= 1
        short = ops.select(inside & under, (length, gain), self[:2])
        return _Bracket(*short, *ops.select(inside & ~under, (length, gain), self[2:]))


def search_in_rounds(gain_at: Callable[[Array], Array], guess: Array, moving: Array) -> Array:
    """Try several lengths in each pass over the rows. The host never waits, as none is optional."""
    shares = np.linspace(0, 1, len(FIRST_LENGTHS) + 2)[1:-1].tolist()

    def narrow(round: Any, bracket: _Bracket) -> _Bracket:
        low = xp.where(bracket.short > 0, bracket.short, bracket.long / OPEN_REACH)
        ratio = xp.fmin(bracket.long / low, OPEN_REACH)
        for first, share in zip(FIRST_LENGTHS, shares, strict=True):
            length = xp.where(round == 0, first * guess, low * ratio**share)
            gain = gain_at(length)
            bracket = bracket.narrowed(length, gain)
            if first == 1:
                # A whole Newton step clears the gradient where the curvature is large, which counts
                # for more in the gap than the exact minimum would.
                whole = (round == 0) & (abs(gain - 1) <= SLOPE_LEFT)
                bracket = ops.select(whole, _Bracket(length, gain, length, gain), bracket)
        return bracket

    zero = xp.zeros_like(guess)
    start = _Bracket(zero, zero, zero + xp.inf, zero + xp.inf)
    short, short_gain, long, long_gain = ops.fori_loop(0, ROUNDS, narrow, start)
    # The gain is linear between one row's corner and the next, so this is often exact.
    rest = (long - short) * (1 - short_gain) / (long_gain - short_gain)
    return xp.where(moving, short + xp.where(xp.isfinite(rest), rest, 0), guess)
