"""Label Studio's brush masks: a stream of bits that holds RGBA pixels, row by row, of which the alpha is the mask.

Its head has the count of values (32 bits), their width (5) and four widths for lengths (4 each), the widths less one.
Each stretch then has whether one value repeats (1), which width its length has (2), that length less one, and its one
value or all of them.
"""

import numpy as np

from foveal.geometry.masks import Patch, Rle, expand_runs

_LENGTH_WIDTHS = (3, 4, 8, 16)
_LONGEST = 1 << _LENGTH_WIDTHS[-1]


def pack_brush(mask: Rle) -> list[int]:
    """The stream's bytes. The whole image's bitmap is never built."""
    patch = mask.to_patch(mask.height, mask.width)
    runs = expand_runs(Patch(patch.top, patch.left, patch.bitmap.T).to_rle(mask.width, mask.height).counts)
    assert runs is not None
    bits = [f"{4 * mask.height * mask.width:032b}{7:05b}", *(f"{width - 1:04b}" for width in _LENGTH_WIDTHS)]
    for index, run in enumerate((4 * runs).tolist()):
        for start in range(0, run, _LONGEST):
            length = min(run - start, _LONGEST)
            kind = next(kind for kind, width in enumerate(_LENGTH_WIDTHS) if length <= 1 << width)
            bits.append(f"1{kind:02b}{length - 1:0{_LENGTH_WIDTHS[kind]}b}{255 * (index % 2):08b}")
    return list(np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist())


def unpack_brush(packed: list[int], height: int, width: int) -> Rle | None:
    """None where it does not fit the image."""
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    values, ends = [], [0]
    try:
        bits = "".join(f"{byte:08b}" for byte in bytes(packed))
        total, value_width, length_widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
        while ends[-1] < total == 4 * height * width:
            repeats, length = take(1), take(length_widths[take(2)]) + 1
            for step in [length] if repeats else [1] * length:
                values.append(take(value_width))
                ends.append(min(ends[-1] + step, total))
    except ValueError:
        return None
    if not values or position > len(bits):
        return None
    alphas, counts = np.array(values), np.diff(np.array(ends) // 4)
    # A stroke's edge is soft.
    return Rle.from_bitmap(np.repeat(2 * alphas > alphas[counts > 0].max(), counts).reshape(height, width))
