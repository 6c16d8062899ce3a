"""Saves the files that a server sent. Their names are untrusted, so they are made safe first."""

import mimetypes
import re
from pathlib import Path
from typing import Final

from durabridge.contract import FilePart

_DEVICE: Final = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # on Windows, in any folder
MAX_NAME_BYTES: Final = 200


def describe(file: FilePart) -> str:
    facts = [file.media_type, f"{file.size:,} bytes" if file.size or not file.url else "", file.url]
    line = f"{file.filename} ({', '.join(filter(None, facts))})"
    if file.media_type == "application/json" and file.data and file.size <= 500:  # such as a link to sign in at
        line += f": {file.data.decode(errors='replace')}"
    return line


def save(folder: Path, file: FilePart, data: bytes) -> Path:
    """Never overwrites: a name that is taken, even by a symbolic link, gets a number."""
    name = Path(_safe_name(file))
    path, number = folder / name, 1
    while True:
        try:
            with path.open("xb") as saved:
                saved.write(data)
            return path
        except FileExistsError:
            number += 1
            path = folder / f"{name.stem}-{number}{name.suffix}"


def _safe_name(file: FilePart) -> str:
    name = re.sub(r"[^\w .()+,=@-]", "_", re.split(r"[/\\]", file.filename)[-1])
    name = name.encode()[-MAX_NAME_BYTES:].decode(errors="ignore").lstrip(" .-").rstrip(" .") or "file"
    if "." not in name and file.media_type != "application/octet-stream":
        name += mimetypes.guess_extension(file.media_type.partition(";")[0]) or ""
    return f"_{name}" if _DEVICE.match(name) else name
