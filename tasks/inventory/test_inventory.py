import pytest
from inventory import Inventory


@pytest.fixture
def shelf():
    shelf = Inventory()
    shelf.add("bolt", 5)
    return shelf


def test_take_some(shelf):
    shelf.take("bolt", 2)
    assert shelf.stock["bolt"] == 3


def test_take_all(shelf):
    shelf.take("bolt", 5)
    assert shelf.stock["bolt"] == 0


def test_take_too_many(shelf):
    with pytest.raises(ValueError):
        shelf.take("bolt", 6)
