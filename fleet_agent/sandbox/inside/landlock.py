"""Confinement where namespaces are forbidden: Landlock for files, and seccomp for what Landlock misses."""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct

from . import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_ALL_RIGHTS = (1 << 15) - 1
_SCOPED_ABI = 6  # from here on Landlock itself keeps signals inside

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# System call numbers as (x86_64, aarch64). None where the architecture lacks the call.
_REFUSED = {
    "socket": (41, 198), "connect": (42, 203), "io_uring_setup": (425, 425),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195),
    "semget": (64, 190), "semop": (65, 193), "semctl": (66, 191), "semtimedop": (220, 192),
    "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "mq_open": (240, 180), "mq_unlink": (241, 181),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "setpriority": (141, 140), "ioprio_set": (251, 30), "sched_setaffinity": (203, 122),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "sched_setattr": (314, 274),
}  # fmt: skip
# These report success and do nothing. Landlock does not guard a file's metadata, and a job that stays
# in one process group can be ended by one signal.
_IGNORED = {
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "removexattrat": (466, 466), "file_setattr": (469, 469), "setpgid": (109, 154), "setsid": (112, 157),
}  # fmt: skip
_SIGNALS = {
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "pidfd_send_signal": (424, 424),
}  # fmt: skip
_PRLIMIT, _SOCKETPAIR = (302, 261), (53, 199)


def version() -> int:
    """Return Landlock's ABI version. Raises OSError where it cannot confine a job."""
    abi = linux.call("syscall", _CREATE_RULESET, None, 0, 1)
    if abi < 3 or platform.machine() not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, "Landlock needs Linux 6.2 or later, on x86_64 or aarch64")
    return abi


def confine(readable: list[str], writable: list[str]) -> None:
    abi = version()
    attributes = struct.pack("QQQ", _ALL_RIGHTS, 0, 3) if abi >= _SCOPED_ABI else struct.pack("Q", _ALL_RIGHTS)
    ruleset = linux.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for paths, rights in ((readable, _EXECUTE | _READ_FILE | _READ_DIR), (writable, _ALL_RIGHTS)):
        for path in filter(os.path.exists, paths):
            allowed = rights if os.path.isdir(path) else rights & (_EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE)
            handle = os.open(path, os.O_PATH)
            linux.call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0)
            os.close(handle)
    linux.drop_privileges()
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    _filter({**_REFUSED, **({} if abi >= _SCOPED_ABI else _SIGNALS)})


def _filter(refused: dict[str, tuple[int, int]]) -> None:
    load, mask, equal, at_least, answer = 0x20, 0x54, 0x15, 0x35, 0x06
    allow, succeed, deny = 0x7FFF0000, 0x50000, 0x50000 | errno.EACCES
    column, architecture = _ARCHITECTURES[platform.machine()]
    program = [(load, 0, 0, 4), (equal, 1, 0, architecture), (answer, 0, 0, deny)]
    program += [(load, 0, 0, 0), (at_least, 0, 1, 0x40000000), (answer, 0, 0, deny)]  # the x32 calls
    for table, verdict in ((refused, deny), (_IGNORED, succeed)):
        for numbers in table.values():
            number = numbers[column]
            if number is not None:
                program += [(equal, 0, 1, number), (answer, 0, 0, verdict)]
    # prlimit on the caller only. Socket pairs of streams (1) or of packets (5), by which Rust starts a process.
    # Those two stay connected to each other, whereas a datagram pair could send to a host socket.
    for number, argument, bits, value in ((_PRLIMIT[column], 0, 0xFFFFFFFF, 0), (_SOCKETPAIR[column], 1, 0xB, 1)):
        program += [(equal, 0, 5, number), (load, 0, 0, 16 + 8 * argument), (mask, 0, 0, bits)]
        program += [(equal, 0, 1, value), (answer, 0, 0, allow), (answer, 0, 0, deny)]
    program.append((answer, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    linux.prctl(linux.PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))
