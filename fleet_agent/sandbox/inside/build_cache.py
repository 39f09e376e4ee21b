"""The folder in which compilers keep their work between jobs, and its copy for other sandboxes.

Only the first run, which is of the user's own code, is copied. So a fresh sandbox holds nothing that a patch built.
"""

from __future__ import annotations

import base64
import io
import os
import tarfile
from contextlib import suppress

_MAX_BYTES = 160 * 2**20  # of a copy
_MAX_UNPACKED = 4 * _MAX_BYTES  # up to this size, a larger one is compressed


def packed(folder: str) -> str:
    """Return the folder as text, or nothing if it is too large to send."""
    buffer = io.BytesIO()
    with suppress(OSError):
        files = (os.lstat(os.path.join(top, name)) for top, _, names in os.walk(folder) for name in names)
        size = sum({status.st_ino: status.st_size for status in files}.values())
        if size < _MAX_UNPACKED:
            with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=int(size > _MAX_BYTES / 2)) as archive:
                archive.add(folder, ".", filter=lambda member: None if member.issym() else member)
            return base64.b64encode(buffer.getvalue()).decode() if buffer.tell() < _MAX_BYTES else ""
    return ""


def unpack(text: str, folder: str) -> None:
    """Extract an archive from `packed`. It was made from real files, so every name stays below the folder."""
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(text))) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder)
