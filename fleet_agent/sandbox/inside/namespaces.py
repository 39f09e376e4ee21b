"""Starts a program as process 1 of new user, mount, process, network and IPC namespaces."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import struct
from contextlib import suppress
from typing import Any

from . import linux

NOBODY = 65534
_NAMESPACES = 0x10000000 | 0x00020000 | 0x20000000 | 0x40000000 | 0x08000000 | 0x04000000
_RDONLY, _NOSUID, _NODEV, _NOEXEC, _BIND, _REC, _PRIVATE = 1, 2, 4, 8, 4096, 16384, 1 << 18
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _DETACH = 442, -100, 0x8000, 2
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_STAGE = "/sys"  # any folder that exists and that the sandbox does not need: it is covered, for us alone


def launch(plan: dict[str, Any]) -> None:
    """Runs `plan["command"]`. The calling process stays outside, to write the id maps and to wait."""
    uid, gid = os.getuid(), os.getgid()
    ours, theirs = socket.socketpair()
    child = os.fork()
    if child:
        theirs.close()
        if ours.recv(1):
            _map_ids(child, uid, gid)
            ours.send(b"x")
        _exit_with(child)
    ours.close()
    linux.call("unshare", _NAMESPACES)
    theirs.send(b"x")
    if not theirs.recv(1):
        os._exit(1)
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    first = os.fork()
    if first:
        _exit_with(first)
    # Root is exempt from the process limit, so it becomes nobody.
    _build_root(plan, *((uid, gid) if uid else (NOBODY, NOBODY)))
    _raise_loopback()
    _hand_over_ports(plan)
    if uid == 0:
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
    linux.drop_privileges()
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    os.execv(plan["command"][0], plan["command"])


def _exit_with(child: int) -> None:
    os.close(0)
    os.close(1)
    os._exit(1 if os.waitpid(child, 0)[1] else 0)


def _map_ids(pid: int, uid: int, gid: int) -> None:
    both = f"0 0 1\n{NOBODY} {NOBODY} 1\n"
    maps = {"uid_map": both, "gid_map": both}
    if uid:
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1\n", "gid_map": f"{gid} {gid} 1\n"}
    for name, content in maps.items():
        with open(f"/proc/{pid}/{name}", "w") as file:
            file.write(content)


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


def _build_root(plan: dict[str, Any], uid: int, gid: int) -> None:
    """An empty root that holds only the readable paths, a few devices and bounded scratch space."""
    os.umask(0o022)
    _mount("", "/", "", _REC | _PRIVATE)
    _mount("tmpfs", _STAGE, "tmpfs", _NOSUID, "mode=755")
    for path in plan["writable"]:
        os.makedirs(_STAGE + path)
        options = f"size={plan['memory']},nr_inodes=1m,mode=755,uid={uid},gid={gid}"
        _mount("tmpfs", _STAGE + path, "tmpfs", _NOSUID | _NODEV, options)
    for path in plan["readable"]:
        _bind(path)
        _read_only(_STAGE + path, recursive=True)
    if plan["copy"]:
        _mount_copy(plan["copy"], f"size={plan['memory']},nr_inodes=1m", uid, gid)
    for name in ("null", "zero", "full", "random", "urandom"):
        _bind(f"/dev/{name}")
    for name, target in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
        os.symlink(f"/proc/self/fd{target}", f"{_STAGE}/dev/{name}")
    os.mkdir(f"{_STAGE}/dev/pts")  # terminals of its own, and none of the host's
    _mount("devpts", f"{_STAGE}/dev/pts", "devpts", _NOSUID | _NOEXEC, "newinstance,ptmxmode=0666,max=256")
    os.symlink("pts/ptmx", f"{_STAGE}/dev/ptmx")
    os.makedirs(f"{_STAGE}/etc", exist_ok=True)
    for name, line in (
        ("passwd", f"sandbox:x:{uid}:{gid}::/:/bin/sh"),
        ("group", f"sandbox:x:{gid}:"),
        ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost"),
    ):
        with open(f"{_STAGE}/etc/{name}", "w") as file:
            file.write(line + "\n")
    socket.sethostname("sandbox")
    os.mkdir(f"{_STAGE}/proc")
    _mount("proc", f"{_STAGE}/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
    os.chdir(_STAGE)
    linux.call("syscall", _PIVOT_ROOT[os.uname().machine], b".", b".")
    linux.call("umount2", b".", _DETACH)
    os.chdir("/")
    _read_only("/", recursive=False)


def _mount_copy(copy: dict[str, str], limits: str, uid: int, gid: int) -> None:
    """Show the snapshot read-only, and lay the working copy over it. Before Linux 6.6, the runner has to copy it."""
    lower, upper, root = (_STAGE + copy[key] for key in ("originals", "upper", "root"))
    layer = os.path.dirname(upper)
    for folder in (lower, layer, root):
        os.makedirs(folder)
    _mount(copy["snapshot"], lower, "", _BIND)
    _read_only(lower, recursive=False)
    _mount("tmpfs", layer, "tmpfs", _NOSUID | _NODEV, f"{limits},mode=755")
    os.mkdir(upper)
    os.mkdir(f"{layer}/work")
    for folder in (upper, root, os.path.dirname(root)):
        os.chown(folder, uid, gid)
    with suppress(OSError):
        os.setxattr(upper, "user.trial", b"")  # without these, an overlay mounts and yet cannot replace a folder
        os.removexattr(upper, "user.trial")
        options = f"lowerdir={lower},upperdir={upper},workdir={layer}/work,userxattr"
        _mount("overlay", root, "overlay", _NOSUID | _NODEV, options)
    _read_only(layer, recursive=False)
    os.chmod(_STAGE + copy["unlisted"], 0o111)


def _raise_loopback() -> None:
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def _hand_over_ports(plan: dict[str, Any]) -> None:
    """Listen on the forwarded ports in here, and give the sockets to the host, which relays their connections."""
    if plan["ports"]:
        with socket.socket(fileno=plan["courier"]) as courier:
            for port in plan["ports"]:
                with socket.create_server(("127.0.0.1", port)) as listener:
                    socket.send_fds(courier, [b"x"], [listener.fileno()])
