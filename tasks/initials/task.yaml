# A new function, in a file that does not exist yet.
prompt: Write initials(name). It returns the first letter of each word of the name, in upper case, as one string.
files: [names.py::initials]
tests: [test_names.py]
