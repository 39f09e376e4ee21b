"""The working copy, and putting it back as it was after each job."""

from __future__ import annotations

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from time import time_ns
from typing import NamedTuple

_SECOND = 10**9


class Entry(NamedTuple):
    mode: int  # with the file type: regular, link or folder
    content: bytes
    modified: int = 0  # nanoseconds since the epoch
    stored: tuple[str, int, int] | None = None  # in place of `content`: the file that has it, its offset and its size

    def read(self) -> bytes:
        if self.stored is None:
            return self.content
        path, offset, size = self.stored
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)


FOLDER = Entry(stat.S_IFDIR | 0o755, b"")


class Tree:
    def __init__(self, root: str, folder: str = ".", for_builds: bool = False, upper: str | None = None) -> None:
        """`edit` and `restore` name files from `folder`, which is where the tests run.

        With `for_builds`, a file is dated when it is written, since a build cache takes an old file to be unchanged.
        If `root` is an overlay, `upper` is its upper layer. Only what is in there can have changed.
        """
        self.root, self._folder, self._upper = root, folder, upper
        self.modes: dict[str, int] = {}  # that the current job gives to files which it edits
        self._entries: dict[str, Entry] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._edited: set[str] = set()
        self._began = time_ns()
        self._written: dict[str, int] | None = {} if for_builds else None

    def __contains__(self, path: str) -> bool:
        return path in self._entries

    def is_untouched(self, path: str, status: os.stat_result) -> bool:
        """Return whether the file is as we last wrote it, or as it is in the overlay's lower layer."""
        if path not in self._stamps and path in self._entries and self._is_original(path, status):
            self._stamps[path] = _stamp(status)
        return _stamp(status) == self._stamps.get(path)

    def from_top(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._folder, path))

    def add(self, path: str, entry: Entry, exists: bool = False) -> None:
        """Make `path` part of the original, and write it unless it `exists` in the overlay's lower layer."""
        parent, _, name = path.rpartition("/")
        if parent and parent not in self._entries:
            self.add(parent, FOLDER, exists)
        self._entries[path] = entry
        self._children[parent].add(name)
        if not exists:
            self._write(path, entry)

    def hide(self, path: str) -> None:
        """Remove a file of the lower layer that is no part of the original, and the folders that only it needed."""
        while path and path not in self._entries:
            remove(os.path.join(self.root, path))
            path = os.path.dirname(path)

    def edit(self, path: str, content: bytes | None) -> None:
        """Change `path`, or with None delete it, until the next `restore`."""
        mode, path = self.modes.get(path), self.from_top(path)
        self._edited.add(path)
        if content is None:
            remove(os.path.join(self.root, path))
            self._remove_emptied(os.path.dirname(path))
            return
        os.makedirs(os.path.dirname(os.path.join(self.root, path)), exist_ok=True)
        old = self._entries.get(path, Entry(stat.S_IFREG | 0o644, b"", self._began))
        # Bytecode is matched to its source by size and whole-second time. An edit is at least a second newer than
        # the file that it replaces, so that one of the same length can never run the old bytecode.
        modified = old.modified if content == old.read() else max(self._began, old.modified + _SECOND)
        self._write(path, Entry(mode or old.mode, content, modified))

    def keep_bytecode(self) -> dict[str, bytes]:
        """Make the bytecode that a job has written part of the original, and return it."""
        kept = {}
        for path, _ in self.written():
            if path.endswith(".pyc") and path not in self._entries:
                with open(os.path.join(self.root, path), "rb") as file:
                    kept[path] = file.read()
        self.add_bytecode(kept)
        return kept

    def add_bytecode(self, files: dict[str, bytes]) -> None:
        for path, content in files.items():
            if path.endswith(".pyc") and ".." not in path.split("/") and not path.startswith("/"):
                self.add(path, Entry(stat.S_IFREG | 0o644, content))

    def written(self, folder: str = "") -> Iterator[tuple[str, os.stat_result]]:
        """Yield the regular files that a job has changed or made."""
        for path, status in self._maybe_changed(folder):
            if stat.S_ISDIR(status.st_mode):
                with suppress(OSError):  # the job made it unreadable, or too deep
                    yield from self.written(path)
            elif stat.S_ISREG(status.st_mode) and not self.is_untouched(path, status):
                yield path, status

    def restore(self) -> list[str]:
        """Undo every change. Returns the files that the job itself changed, made or removed."""
        os.chmod(self.root, 0o755)
        touched = set(self._restore(""))
        self._edited.clear()
        folder = os.path.join(self.root, self._folder)
        return sorted(os.path.relpath(os.path.join(self.root, p), folder) for p in touched if "__pycache__" not in p)

    def _remove_emptied(self, folder: str) -> None:
        """Remove the folder if it is now empty, and likewise its parents, as a commit would."""
        full = os.path.join(self.root, folder)
        is_inner = folder not in ("", self._folder) and os.path.isdir(full)
        if is_inner and set(os.listdir(full)) <= {"__pycache__"}:
            self._edited.add(folder)
            remove(full)
            self._remove_emptied(os.path.dirname(folder))

    def _restore(self, folder: str) -> Iterator[str]:
        """Put the folder back, and yield what the job had touched in it."""
        for path, status in self._maybe_changed(folder):
            is_untouched, is_folder = self.is_untouched(path, status), stat.S_ISDIR(status.st_mode)
            if not is_untouched and not is_folder:
                yield path
            if not is_untouched or path not in self._entries or path in self._edited:
                remove(os.path.join(self.root, path))
            elif is_folder:
                yield from self._restore(path)
        for name in self._children[folder].difference(os.listdir(os.path.join(self.root, folder))):
            path = os.path.join(folder, name)
            if path not in self._edited:
                yield path
            self._write(path, self._entries[path])
            if stat.S_ISDIR(self._entries[path].mode):
                yield from self._restore(path)

    def _maybe_changed(self, folder: str) -> list[tuple[str, os.stat_result]]:
        """Return what is in the folder and may have changed."""
        found, prefix = [], f"{folder}/" if folder else ""
        for name in os.listdir(f"{self._upper or self.root}/{folder}"):
            with suppress(FileNotFoundError):  # the overlay's mark for a deleted file
                found.append((prefix + name, os.lstat(f"{self.root}/{prefix}{name}")))
        return found

    def _is_original(self, path: str, status: os.stat_result) -> bool:
        """Compare a file with the lower layer's. The overlay moves one up even if it is only opened for writing."""
        entry = self._entries[path]
        if stat.S_ISDIR(entry.mode):
            return status.st_mode == entry.mode
        if (status.st_mode, status.st_mtime_ns) != (stat.S_IFREG | _permissions(entry), entry.modified):
            return False
        original = entry.read()
        with open(os.path.join(self.root, path), "rb") as file:
            return file.read(len(original) + 1) == original

    def _write(self, path: str, entry: Entry) -> None:
        full = os.path.join(self.root, path)
        if stat.S_ISDIR(entry.mode):
            os.makedirs(full, exist_ok=True)
            os.chmod(full, 0o755)
        else:
            remove(full)
            if stat.S_ISLNK(entry.mode):
                os.symlink(os.fsdecode(entry.content), full)
            else:
                with open(full, "wb") as file:
                    file.write(entry.read())
                os.chmod(full, _permissions(entry))
                modified = entry.modified
                if self._written is not None:  # some tools see only whole seconds
                    modified = self._written[path] = max(time_ns(), self._written.get(path, 0) + _SECOND)
                os.utime(full, ns=(modified, modified))
        self._stamps[path] = _stamp(os.lstat(full))


def _permissions(entry: Entry) -> int:
    return entry.mode & 0o777 | 0o600


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return (status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def remove(path: str) -> None:
    """Remove anything, whatever its permissions and depth, and follow no link."""
    if os.path.isdir(path) and not os.path.islink(path):
        empty(path)
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _move_to_top(folder: str, top: str) -> None:
    os.chmod(folder, 0o700)
    try:
        os.rename(folder, os.path.join(top, os.urandom(8).hex()))
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        remove(folder)  # an overlay cannot move a folder of its lower layer, and those are not deep


def empty(folder: str) -> None:
    """Remove all that is in the folder. Subfolders move to the top first, so that no path gets too long."""
    if os.stat(folder).st_uid == os.getuid():
        os.chmod(folder, 0o755)
    pending = list(os.scandir(folder))
    while pending:
        for item in pending:
            if not item.is_dir(follow_symlinks=False):
                os.unlink(item.path)
                continue
            os.chmod(item.path, 0o700)
            for child in list(os.scandir(item.path)):
                if child.is_dir(follow_symlinks=False):
                    _move_to_top(child.path, folder)
                else:
                    os.unlink(child.path)
            os.rmdir(item.path)
        pending = list(os.scandir(folder))
