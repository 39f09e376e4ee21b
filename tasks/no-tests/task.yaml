# No tests: a reward model judges, and the result is `unverified`.
prompt: Write unique as its docstring says.
files: [lists.py::unique]
