"""Checks on where the characters of a page ended up."""

import math
from collections import defaultdict
from itertools import combinations

MM = 72 / 25.4


def assert_clean(page, margin=18 * MM):
    """No character touches another, or stands outside the side margins or off the page."""
    by_angle = defaultdict(list)
    for char in page.chars:
        if char["text"].isspace():
            continue
        cos, sin, _, _, x, y = char["matrix"]
        size = _size(char)
        corners = [
            (x + along * cos - up * sin, y + along * sin + up * cos)
            for along in (0, char["adv"])
            for up in (0, 0.69 * size)
        ]
        xs, ys = zip(*corners, strict=True)
        assert margin - 0.6 <= min(xs), f"{char['text']!r} is in the left margin"
        assert max(xs) <= page.width - margin + 0.6, f"{char['text']!r} is in the right margin"
        assert 0 < min(ys) <= max(ys) < page.height, f"{char['text']!r} is off the page"
        start, base = x * cos + y * sin, y * cos - x * sin
        own = (start, base, start + char["adv"], base + 0.69 * size)
        by_angle[sin].append((own, (min(xs), min(ys), max(xs), max(ys)), char["text"]))

    cells = defaultdict(list)
    for angle, chars in by_angle.items():
        for own, upright, text in chars:
            for column in range(int(upright[0] // 16), int(upright[2] // 16) + 1):
                for row in range(int(upright[1] // 16), int(upright[3] // 16) + 1):
                    cells[column, row].append((angle, own, upright, text))
    for chars in cells.values():
        for one, other in combinations(chars, 2):
            frame = 1 if one[0] == other[0] else 2
            assert not _overlap(one[frame], other[frame]), f"{one[3]!r} touches {other[3]!r}"


def _size(char):
    """pdfplumber reports the height of a turned character's bounding box instead."""
    cos, sin = char["matrix"][:2]
    if math.isclose(cos, 0, abs_tol=0.01):
        return char["width"]
    return (char["height"] - char["adv"] * sin) / cos


def _overlap(one, other):
    across = min(one[2], other[2]) - max(one[0], other[0])
    down = min(one[3], other[3]) - max(one[1], other[1])
    return across > 0.1 and down > 0.1
