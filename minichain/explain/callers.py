"""What the call stack says about a step: the user's line, and the model that is running."""

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

from minichain.checks.frames import users_frame
from minichain.link import Link


class UsersLine(NamedTuple):
    place: str
    code: str


def line_to_show() -> UsersLine:
    frame = users_frame()[0]
    file, number = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(file, number, frame.f_globals).strip()
    return UsersLine(f"{os.path.basename(file)}, line {number}", code)


def outermost_link() -> Link | None:
    """A Parameter knows only its own name. Its path is known to the model that is running."""
    found = None
    frame: FrameType | None = sys._getframe()
    while frame:
        is_forward = frame.f_code.co_name in ("__call__", "forward")
        if is_forward and isinstance(link := frame.f_locals.get("self"), Link):
            found = link
        frame = frame.f_back
    return found
