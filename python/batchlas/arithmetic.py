"""Integer helpers."""


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def round_up(x: int, y: int) -> int:
    return ceil_div(x, y) * y


def clamp(x: int, low: int, high: int) -> int:
    return max(low, min(x, high))


def next_power_of_two(x: int) -> int:
    return 1 << (x - 1).bit_length()


def power_of_two_in(*values: int) -> int:
    """The largest power of two that divides every value. One of them must not be zero."""
    bits = 0
    for value in values:
        bits |= value
    return bits & -bits
