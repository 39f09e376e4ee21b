"""Isolation with Linux namespaces, in two levels.

The outer level is a read-only root that holds only the readable paths. Each sandbox is an inner level: its own
namespaces, with its writable folders and its copy of the project mounted on that root.
"""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import struct
from contextlib import suppress
from typing import Any

from . import linux
from .linux import NOBODY

UNLISTED = "/private"  # no search finds what is below it, such as the originals of files that a job is not given
_MOUNTS, _USERS, _PROCESSES, _NETWORK, _IPC, _HOSTNAME = 1 << 17, 1 << 28, 1 << 29, 1 << 30, 1 << 27, 1 << 26
_ALL = _MOUNTS | _USERS | _PROCESSES | _NETWORK | _IPC | _HOSTNAME
_RDONLY, _NOSUID, _NODEV, _NOEXEC, _BIND, _REC, _PRIVATE = 1, 2, 4, 8, 4096, 16384, 1 << 18
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_RECURSIVE, _CLONE_TREE, _DETACH, _FROM_HANDLE = -100, 0x8000, 1, 2, 4
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_STAGE = "/sys"  # any folder that exists and that the sandbox does not need: it is covered, for us alone


def unshare_outer() -> None:
    """Return in a child that has new namespaces, and that still sees the host's files.

    The original process stays outside and waits, since only from there may both root and nobody be mapped.
    """
    ours, theirs = socket.socketpair()
    child = os.fork()
    if child:
        theirs.close()
        if ours.recv(1):
            _map_outer_ids(str(child))
            ours.send(b"x")
        exit_with(child)
    ours.close()
    linux.call("unshare", _ALL)
    with theirs:
        theirs.send(b"x")
        if not theirs.recv(1):
            os._exit(1)
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)


def fork_outer(readable: list[str], writable: list[str]) -> int:
    """After `unshare_outer`, fork the outer level's first process, which is confined. Returns as `os.fork` does."""
    first = os.fork()
    if first:
        return first
    linux.call("unshare", _MOUNTS)
    is_root = os.getuid() == 0  # root is exempt from the process limit, so it becomes nobody
    uid, gid = (NOBODY, NOBODY) if is_root else (os.getuid(), os.getgid())
    _build_root(readable, writable, uid, gid)
    if is_root:
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    _drop_privileges()
    return 0


def fork_inner(plan: dict[str, Any], handles: dict[str, int]) -> int:
    """From the outer level, fork the first process of a sandbox. Returns as `os.fork` does."""
    uid, gid = os.getuid(), os.getgid()
    linux.call("unshare", _ALL)
    _map_own_ids("self", uid, gid)
    first = os.fork()
    if first:
        return first
    limits = f"size={plan['memory']},nr_inodes=1m,mode=755"
    for path in plan["writable"]:
        _mount("tmpfs", path, "tmpfs", _NOSUID | _NODEV, limits)
    if "snapshot" in handles:
        _mount_copy(handles["snapshot"], plan["copy"], limits)
    _mount("devpts", "/dev/pts", "devpts", _NOSUID | _NOEXEC, "newinstance,ptmxmode=0666,max=256")
    _mount("proc", "/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
    _raise_loopback()
    for port in plan["ports"]:
        _send_listener(port, handles["channel"])
    _drop_privileges()
    return 0


def detached_mount(path: str) -> int:
    """Return a handle of a new mount of the folder, which a process in another namespace can attach."""
    return linux.call("syscall", _OPEN_TREE, _AT_FDCWD, os.fsencode(path), _CLONE_TREE)


def exit_with(child: int) -> None:
    """Wait for the child, and exit with whether it failed."""
    os._exit(1 if os.waitpid(child, 0)[1] else 0)


def _map_outer_ids(process: str) -> None:
    if os.getuid() == 0:
        both = f"0 0 1\n{NOBODY} {NOBODY} 1\n"
        _write_maps(process, {"uid_map": both, "gid_map": both})
    else:
        _map_own_ids(process, os.getuid(), os.getgid())


def _map_own_ids(process: str, uid: int, gid: int) -> None:
    _write_maps(process, {"setgroups": "deny", "uid_map": f"{uid} {uid} 1\n", "gid_map": f"{gid} {gid} 1\n"})


def _write_maps(process: str, maps: dict[str, str]) -> None:
    for name, content in maps.items():
        with open(f"/proc/{process}/{name}", "w") as file:
            file.write(content)


def _drop_privileges() -> None:
    linux.drop_privileges()
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)  # a change of user clears it


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    linux.call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def _read_only(path: str, recursive: bool) -> None:
    attributes = struct.pack("QQQQ", _RDONLY | _NOSUID, 0, 0, 0)
    flags = _AT_RECURSIVE if recursive else 0
    linux.call("syscall", _MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes))


def _bind(path: str) -> None:
    target = _STAGE + path
    os.makedirs(target if os.path.isdir(path) else os.path.dirname(target), exist_ok=True)
    if not os.path.exists(target):
        os.close(os.open(target, os.O_CREAT))
    _mount(path, target, "", _BIND | _REC)


def _build_root(readable: list[str], writable: list[str], uid: int, gid: int) -> None:
    """Switch to an empty root that holds only the readable paths, a few devices and a sandbox's mount points."""
    os.umask(0o022)
    _mount("", "/", "", _REC | _PRIVATE)
    _mount("tmpfs", _STAGE, "tmpfs", _NOSUID, "mode=755")
    for path in (*writable, UNLISTED, "/dev/pts", "/etc", "/proc"):
        os.makedirs(_STAGE + path)
    for path in writable:  # for Python's start-up code. Each sandbox covers these with its own
        _mount("tmpfs", _STAGE + path, "tmpfs", _NOSUID | _NODEV, f"size=64m,mode=755,uid={uid},gid={gid}")
    for path in readable:
        _bind(path)
        _read_only(_STAGE + path, recursive=True)
    for name in ("null", "zero", "full", "random", "urandom"):
        _bind(f"/dev/{name}")
    for name, target in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
        os.symlink(f"/proc/self/fd{target}", f"{_STAGE}/dev/{name}")
    os.symlink("pts/ptmx", f"{_STAGE}/dev/ptmx")
    for name, line in (
        ("passwd", f"sandbox:x:{uid}:{gid}::/:/bin/sh"),
        ("group", f"sandbox:x:{gid}:"),
        ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost"),
    ):
        with open(f"{_STAGE}/etc/{name}", "w") as file:
            file.write(line + "\n")
    socket.sethostname("sandbox")
    _mount("proc", f"{_STAGE}/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
    os.chdir(_STAGE)
    linux.call("syscall", _PIVOT_ROOT[os.uname().machine], b".", b".")
    linux.call("umount2", b".", _DETACH)
    os.chdir("/")
    _read_only("/", recursive=False)


def _mount_copy(snapshot: int, copy: dict[str, str], limits: str) -> None:
    """Attach the snapshot read-only, and lay the working copy over it. Before Linux 6.6, the runner has to copy it."""
    lower, upper, root = copy["originals"], copy["upper"], copy["root"]
    layer = os.path.dirname(upper)
    _mount("tmpfs", UNLISTED, "tmpfs", _NOSUID | _NODEV)
    for folder in (lower, layer, root):
        os.makedirs(folder)
    linux.call("syscall", _MOVE_MOUNT, snapshot, b"", _AT_FDCWD, os.fsencode(lower), _FROM_HANDLE)
    _mount("", lower, "", _PRIVATE)
    _read_only(lower, recursive=False)
    _mount("tmpfs", layer, "tmpfs", _NOSUID | _NODEV, limits)
    os.mkdir(upper)
    os.mkdir(f"{layer}/work")
    with suppress(OSError):
        os.setxattr(upper, "user.trial", b"")  # without these, an overlay mounts and yet cannot replace a folder
        os.removexattr(upper, "user.trial")
        options = f"lowerdir={lower},upperdir={upper},workdir={layer}/work,userxattr"
        _mount("overlay", root, "overlay", _NOSUID | _NODEV, options)
    _read_only(layer, recursive=False)
    os.chmod(UNLISTED, 0o111)
    _read_only(UNLISTED, recursive=False)


def _raise_loopback() -> None:
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def _send_listener(port: int, channel: int) -> None:
    """Listen on a forwarded port in here, and give the socket to the host, which relays its connections."""
    with socket.socket(fileno=os.dup(channel)) as host, socket.create_server(("127.0.0.1", port)) as listener:
        socket.send_fds(host, [b"x"], [listener.fileno()])
