class Inventory:
    def __init__(self):
        self.stock = {}

    def add(self, item, count):
        self.stock[item] = self.stock.get(item, 0) + count

    def take(self, item, count):
        """Remove `count` of an item. Raises ValueError if there are not enough."""
        available = self.stock.get(item, 0)
        if count >= available:
            raise ValueError(f"only {available} of {item} left")
        self.stock[item] = available - count
