"""The code that runs inside a sandbox: standard library only, on Python 3.9 or later."""
