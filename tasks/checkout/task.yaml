# Two bugs, in two files.
prompt: Totals at the checkout are wrong.
files: [shop/cart.py, shop/prices.py]
tests: [test_shop.py]
