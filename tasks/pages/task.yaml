# A bug fix, with tests that the search never sees.
prompt: The last page is missing when it is not full.
files: [pages.py::page_count]
tests: [test_pages.py]
holdout: [test_pages_holdout.py]
