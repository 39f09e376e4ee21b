# A method in a class.
prompt: Taking the last of an item should be allowed.
files: [inventory.py::Inventory.take]
tests: [test_inventory.py]
