"""Numbers held as a value and its rounding error, which doubles their digits."""

from jax import Array

Pair = tuple[Array, Array]


def add_pairs(a: Pair, b: Pair) -> Pair:
    """Add two pairs, keeping the rounding error by Knuth's two-sum."""
    total = a[0] + b[0]
    taken = total - a[0]
    error = (a[0] - (total - taken)) + (b[0] - taken)
    return total, error + a[1] + b[1]
