"""Messages between this process and its own worker. Arrays travel without an extra copy."""

import pickle
from typing import IO, Any

import numpy as np

_INLINE_BYTES = 65_536


def send(pipe: IO[bytes], message: Any) -> None:
    large: list[memoryview] = []

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _INLINE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    body = pickle.dumps(message, protocol=5, buffer_callback=stays_inline)
    pickle.dump((body, [buffer.nbytes for buffer in large]), pipe)
    for buffer in large:
        pipe.write(buffer)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """The next message. Raises EOFError if the other end has gone."""
    try:
        body, sizes = pickle.load(pipe)
    except pickle.UnpicklingError as error:
        raise EOFError from error
    large = [np.empty(size, np.uint8) for size in sizes]
    for buffer in large:
        if pipe.readinto(buffer.data) != buffer.size:  # type: ignore[attr-defined]
            raise EOFError
    return pickle.loads(body, buffers=large)
