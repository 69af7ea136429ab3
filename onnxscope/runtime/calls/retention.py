"""Which calls to keep when not all of them fit."""

from collections import deque
from collections.abc import Hashable

from onnxscope.runtime.calls.call import Call

MOST_CALLS = 2000
_FIRST_STEPS = 100
_MOST_FAULTS = 200
_MOST_WIRINGS = 100
# A rule across calls needs a call, the one before it, and at times the one before that.
_LEAST_IN_A_ROW = 3


class Retention:
    """Ranks calls: failures, then each model's first calls and changes of wiring, then the rest.

    The first two ranks each take a share of the budget, so that the latest calls have room too.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._faults: list[int] = []
        self._firsts: list[int] = []
        self._others: deque[int] = deque()
        self._fault_bytes = self._first_bytes = 0
        self._seen_faults: set[Hashable] = set()
        self._seen_wirings: set[Hashable] = set()

    def admit(self, call: Call, size: int) -> None:
        """`size` is the bytes that the call added."""
        if not call.ok and self._has_room_for_fault(call, size):
            self._faults.append(call.index)
            self._fault_bytes += size
            return
        is_new = self._has_new_wiring(call)
        has_room = self._first_bytes + size <= self._budget / 3
        has_room &= len(self._firsts) < MOST_CALLS // 2
        if not (call.step < 2 or (has_room and (is_new or call.step < _FIRST_STEPS))):
            self._others.append(call.index)
            return
        if is_new and self._others and self._others[-1] == call.index - 1:
            self._firsts.append(self._others.pop())  # What the wiring changed from.
            self._first_bytes += size
        self._firsts.append(call.index)
        self._first_bytes += size

    def next_to_drop(self, latest: int) -> int | None:
        """None once only the first failure and the latest call are left."""
        if len(self._others) > _LEAST_IN_A_ROW:
            return self._others.popleft()
        for rank, least in ((self._firsts, 2), (self._faults, 4), (self._others, 0)):
            if (index := _take(rank, least, latest)) is not None:
                return index
        index = _take(self._firsts, 0, latest)
        return _take(self._faults, 1, latest) if index is None else index

    def _has_room_for_fault(self, call: Call, size: int) -> bool:
        if len(self._faults) >= _MOST_FAULTS:
            return False
        kind = fault_kind(call)
        is_new = kind not in self._seen_faults
        self._seen_faults.add(kind)
        # Repeats of one fault must leave room for a different one.
        is_few = len(self._faults) < _MOST_FAULTS // 2
        return is_new or (is_few and self._fault_bytes + size <= self._budget / 3)

    def _has_new_wiring(self, call: Call) -> bool:
        """Whether its inputs come from other outputs than in any call so far."""
        wiring = call.called, *((name, link.output) for name, link in call.links.items())
        if wiring in self._seen_wirings or len(self._seen_wirings) >= _MOST_WIRINGS:
            return False
        self._seen_wirings.add(wiring)
        return True


def fault_kind(call: Call) -> Hashable:
    """Equal for calls that go wrong in the same way, whatever the numbers in the message."""
    words = str(call.error or "").translate(dict.fromkeys(map(ord, "-0123456789")))
    return call.called, words, call.non_finite


def _take(rank: list[int] | deque[int], least: int, latest: int) -> int | None:
    """Remove the newest call past the first `least`, but never the latest of all."""
    for at in range(len(rank) - 1, least - 1, -1):
        if (index := rank[at]) != latest:
            del rank[at]
            return index
    return None
