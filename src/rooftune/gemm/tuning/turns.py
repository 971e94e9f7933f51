"""Lets one user's processes take turns on a GPU, since work that shares it would spoil each other's timings."""

import fcntl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from rooftune.cache import cache_folder
from rooftune.messages import tell

_QUIET_SECONDS = 30.0

_tell_once = cache(tell)


@contextmanager
def turn_on(gpu: str) -> Iterator[None]:
    """Waits until no other process has a turn. A GPU without an id, or a cache without locks, gives one at once."""
    with ExitStack() as stack:
        if gpu:
            waiting = threading.Timer(_QUIET_SECONDS, _tell_once, ["Waiting for another tune that uses this GPU."])
            waiting.daemon = True
            waiting.start()
            with suppress(OSError):
                fcntl.flock(stack.enter_context((cache_folder("turns") / gpu).open("a")), fcntl.LOCK_EX)
            waiting.cancel()
        yield
