from ranges import covered, merge


def test_apart():
    assert merge([(5, 6), (1, 2)]) == [(1, 2), (5, 6)]


def test_overlapping():
    assert merge([(1, 4), (3, 7), (7, 8)]) == [(1, 8)]


def test_nested():
    assert merge([(1, 10), (2, 3)]) == [(1, 10)]


def test_covered():
    assert covered([(0, 2), (1, 3), (10, 11)]) == 4
