from pages import page_count


def test_edges():
    assert [page_count(items, 3) for items in (0, 1, 3, 4, 5)] == [0, 1, 1, 2, 2]
