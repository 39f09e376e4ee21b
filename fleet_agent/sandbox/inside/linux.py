"""System calls that the standard library does not wrap."""

from __future__ import annotations

import ctypes
import os
from typing import Any

NOBODY = 65534  # a user and a group
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP = 1, 4, 22
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 36, 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Any) -> int:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, name)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, *arguments: Any) -> None:
    call("prctl", option, *arguments, *[0] * (4 - len(arguments)))


def drop_privileges() -> None:
    """Drop all capabilities, and prevent exec from granting any."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("capset", (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
