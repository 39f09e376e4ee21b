import pytest
from pages import page_count


def test_full_pages():
    assert page_count(20, 10) == 2


def test_a_page_that_is_not_full():
    assert page_count(21, 10) == 3


def test_no_room():
    with pytest.raises(ValueError):
        page_count(5, 0)
