"""What the user's interpreter does: it answers calls, one at a time, until its caller hangs up."""

from __future__ import annotations

import itertools
import os
import socket
import traceback
from typing import Any

from wae_support.importing import ignore_library_warnings
from wae_support.processes import activity, wire
from wae_support.processes.hosts import GREETING, Kept


class _Created(Kept):
    """Unlike a `Kept`, it comes back as the value itself."""


def serve(descriptor: int, record: int) -> None:
    activity.use(activity.new_record(record))
    ignore_library_warnings()
    connection, process = socket.socket(fileno=descriptor), os.getpid()
    connection.set_inheritable(False)
    connection.settimeout(None)
    os.register_at_fork(after_in_child=connection.close)
    kept: dict[int, Any] = {}
    numbers = itertools.count()

    def keep(held: Kept) -> int:
        number = next(numbers)
        kept[number] = held.value if type(held) is _Created else held
        return number

    channel = wire.Channel(connection, {Kept: keep, _Created: keep}, kept.__getitem__)
    reply = GREETING
    while True:
        if os.getpid() != process:  # the user's code forked, and both came back
            os._exit(0)
        connection.sendall(reply)
        try:
            target, method, arguments, keeps, released = channel.receive()
            for number in released:
                del kept[number]
            result = (getattr(target, method) if method else target)(*arguments)
            reply = channel.encode((None, _Created(result) if keeps else wire.stacked(result)))
        except wire.HungUp:
            return
        except BaseException as error:
            reply = channel.encode(
                ((type(error).__name__, str(error), traceback.format_exc()), None)
            )
