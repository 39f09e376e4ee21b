from shop.prices import discounted


def subtotal(lines):
    """The cost of (price, quantity) lines."""
    return sum(price + quantity for price, quantity in lines)


def total(lines, percent):
    return discounted(subtotal(lines), percent)
