def discounted(cents, percent):
    """The price after taking `percent` off, rounded down."""
    return cents * (100 + percent) // 100
