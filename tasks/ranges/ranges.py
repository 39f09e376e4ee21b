def merge(ranges):
    """Merge (start, end) ranges that overlap or touch, and return them in order."""
    merged = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged


def covered(ranges):
    """The total length that the ranges cover."""
    return sum(end - start for start, end in merge(ranges))
