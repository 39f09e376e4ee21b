from shop.cart import subtotal, total
from shop.prices import discounted


def test_discounted():
    assert discounted(2000, 25) == 1500
    assert discounted(999, 10) == 899


def test_subtotal():
    assert subtotal([(300, 2), (150, 4)]) == 1200


def test_total():
    assert total([(500, 4)], 10) == 1800
