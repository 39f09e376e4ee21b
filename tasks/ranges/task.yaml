# A bug fix. The place is found from the tests.
prompt: merge loses the end of a range that holds another.
tests: [test_ranges.py]
