"""Removes what would identify a machine or a person from text that is meant to be shared."""

from __future__ import annotations

import contextlib
import getpass
import re
import socket

# A quoted path may hold spaces; a bare one ends at the first.
_PATH = re.compile(r"""(?<=['"])[^'"\s]*/[^'"]*(?=['"])|[^\s'"(=]*/[^\s'",)]+""")


def redact(text: str) -> str:
    text = _PATH.sub("<path>", text)
    host = socket.gethostname()
    names = [(host, "<host>"), (host.partition(".")[0], "<host>")]
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.append((getpass.getuser(), "<user>"))
    for name, placeholder in names:
        if name:
            text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", placeholder, text)
    return text
