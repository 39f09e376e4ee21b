"""Files whose bytes stay on disk until something reads them."""

import errno
import fcntl
import gc
import hashlib
import os
import shutil
import stat
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fleet_agent.errors import EnvironmentFault

_PREFIX = "fleet-agent-snapshot-"
_CHUNK_BYTES = 2**18
_MAX_KEPT_BYTES = 2**27  # if older stores hold more, run the garbage collector to free unused ones
_STORES: "weakref.WeakSet[Store]" = weakref.WeakSet()


class WithMode(bytes):
    """A file's content in a patch that also sets its mode. Plain bytes leave the mode as it is."""

    mode: int  # with the file type. The content of a link is its target

    @classmethod
    def of(cls, content: bytes, mode: int) -> "WithMode":
        made = cls(content)
        made.mode = mode
        return made


def git_mode(mode: int) -> int:
    """Return the mode as git would store it: a link, an executable file or a regular file."""
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK | 0o777
    return stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644)


class File:
    """A regular file, a symlink (its content is the target) or a folder, held in memory."""

    __slots__ = ("_content", "digest", "mode", "modified", "size")

    def __init__(self, mode: int, content: bytes, modified: int = 10**18) -> None:
        """`mode` includes the file type, and `modified` is in nanoseconds since the epoch."""
        self.mode, self.modified, self._content = mode, modified, content
        self.size, self.digest = len(content), hashlib.sha256(content).hexdigest()[:16]

    @property
    def content(self) -> bytes:
        return self._content

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, File):
            return NotImplemented
        return (self.mode, self.modified, self.digest) == (other.mode, other.modified, other.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the bytes, since another machine cannot read our disk."""
        return File, (self.mode, self.content, self.modified)


class StoredFile(File):
    """A regular file in a `Store`. Its content is read from disk on every access."""

    __slots__ = ("path", "store")

    def __init__(self, store: "Store", path: str, mode: int, modified: int, size: int, digest: str) -> None:
        self.store, self.path = store, path
        self.mode, self.modified, self.size, self.digest = mode, modified, size, digest

    @property
    def content(self) -> bytes:
        with open(f"{self.store.root}/{self.path}", "rb", buffering=0) as file:
            return file.readall()


@contextmanager
def _reporting_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise EnvironmentFault(
            f"Cannot copy the repository to {tempfile.gettempdir()}: {error.strerror}. Free some space, or set TMPDIR."
        ) from error


class Store:
    """A private temporary folder of immutable files. It is deleted when this object is garbage-collected."""

    @_reporting_full_disk()
    def __init__(self, folder: str = ".") -> None:
        """`folder` is the repository's path below `root`. File paths are relative to it."""
        _remove_abandoned()
        self.size = 0
        _STORES.add(self)
        private = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
        lock = os.open(private, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        weakref.finalize(self, _remove, private, lock, os.getpid())
        self.root, self.folder = f"{private}/files", folder
        self.paths: list[str] = []  # of the files, from `root`
        self._folders: set[str] = set()
        self._owner: int | None = None
        self._make_folder("")

    def copy(self, path: str, source: str | Path) -> File:
        """Copy a regular file in, without holding it in memory."""
        with open(source, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            return self._write(path, status.st_mode, status.st_mtime_ns, iter(partial(file.read, _CHUNK_BYTES), b""))

    def add(self, path: str, file: File) -> File:
        """Move a regular file from memory to disk. A link or a folder is returned as it is."""
        return self._write(path, file.mode, file.modified, [file.content]) if stat.S_ISREG(file.mode) else file

    def give_to(self, user: int) -> None:
        """Make this user and group id the owner of all files and folders."""
        if self._owner != user:
            for path in (*self._folders, *self.paths):
                os.chown(f"{self.root}/{path}", user, user)
            self._owner = user

    @_reporting_full_disk()
    def _write(self, path: str, mode: int, modified: int, chunks: Iterable[bytes]) -> File:
        path = os.path.normpath(f"{self.folder}/{path}")
        self._make_folder(path.rpartition("/")[0])
        digest, size = hashlib.sha256(), 0
        with open(f"{self.root}/{path}", "wb") as file:
            self.paths.append(path)
            for chunk in chunks:
                digest.update(chunk)
                size += file.write(chunk)
            file.flush()
            os.chmod(file.fileno(), mode & 0o777 | 0o600)
            os.utime(file.fileno(), ns=(modified, modified))
        self.size += size
        return StoredFile(self, path, mode, modified, size, digest.hexdigest()[:16])

    def _make_folder(self, folder: str) -> None:
        if folder not in self._folders:
            if folder:
                self._make_folder(folder.rpartition("/")[0])
            os.mkdir(f"{self.root}/{folder}")
            os.chmod(f"{self.root}/{folder}", 0o755)
            self._folders.add(folder)


class LazyFiles(Mapping[str, bytes]):
    """File contents by path, read on demand. Note that `items` and `values` read every file."""

    def __init__(self, paths: Collection[str], read: Callable[[str], bytes]) -> None:
        self._paths, self._read = paths, read

    def __getitem__(self, path: str) -> bytes:
        if path not in self._paths:
            raise KeyError(path)
        return self._read(path)

    def __contains__(self, path: object) -> bool:
        return path in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


class Contents(LazyFiles):
    """The contents of `File`s by path."""

    def __init__(self, files: Mapping[str, File]) -> None:
        super().__init__(files, self._content)
        self.files = files

    def _content(self, path: str) -> bytes:
        return self.files[path].content


class Changed(Mapping[str, bytes]):
    """A lazy view of files with changes applied. A change of None deletes a file."""

    def __init__(self, originals: Mapping[str, bytes], changes: Mapping[str, bytes | None]) -> None:
        self._originals, self._changes = originals, changes

    def __getitem__(self, path: str) -> bytes:
        content = self._changes[path] if path in self._changes else self._originals[path]
        if content is None:
            raise KeyError(path)
        return content

    def __contains__(self, path: Any) -> bool:
        return self._changes[path] is not None if path in self._changes else path in self._originals

    def __iter__(self) -> Iterator[str]:
        paths = dict.fromkeys((*self._originals, *self._changes))
        return (path for path in paths if self._changes.get(path, b"") is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _remove(folder: str, lock: int, creator_pid: int) -> None:
    if os.getpid() == creator_pid:  # a forked child must not delete its parent's store
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def _remove_abandoned() -> None:
    """Delete stores left by finished runs and killed processes. One in use is locked, or under a minute old."""
    if sum(store.size for store in _STORES.copy()) > _MAX_KEPT_BYTES:
        gc.collect()
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - 60:
                lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
                finally:
                    os.close(lock)
