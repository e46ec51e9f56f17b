"""What the user's interpreter does: it answers calls, one at a time, until its caller hangs up."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import traceback
from typing import Any

from wae_support.importing import ignore_library_warnings
from wae_support.processes import activity, wire
from wae_support.processes.channel import Channel, HungUp
from wae_support.processes.hosts import GREETING, Kept


class _Created(Kept):
    """Unlike a `Kept`, it comes back as the value itself."""


def serve(descriptor: int, record: int, polls: bool) -> None:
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

    codec = wire.Codec({Kept: keep, _Created: keep}, kept.__getitem__)
    channel = Channel(connection, polls)
    connection.sendall(GREETING)
    with contextlib.suppress(HungUp):
        while True:
            reply = _answer(channel.receive(), codec, kept)
            if os.getpid() != process:  # the user's code forked, and both came back
                os._exit(0)
            channel.send(reply)


def _answer(request: bytes, codec: wire.Codec, kept: dict[int, Any]) -> bytes:
    try:
        target, method, arguments, keeps, released = codec.decode(request)
        for number in released:
            del kept[number]
        target = kept[target] if isinstance(target, int) else target
        result = (getattr(target, method) if method else target)(*arguments)
        return codec.encode((None, _Created(result) if keeps else wire.stacked(result)))
    except BaseException as error:
        return codec.encode(((type(error).__name__, str(error), traceback.format_exc()), None))
