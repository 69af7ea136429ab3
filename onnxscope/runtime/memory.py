"""How much memory there is, and whether a model's weights fit in it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from onnxscope.display import size_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph

# Weights up to this size cost about what the interpreter and the libraries do, so they get no care.
LIGHT_WEIGHTS_BYTES = 256_000_000
# A session keeps what its last run allocated, which is several times its inputs. Inputs of this
# size take longer to send to the worker than a light model takes to load again.
_LARGE_INPUTS_BYTES = 32_000_000
# A plain session peaks at 1.1 times its weights. The rest is for its activations.
_SESSION_BYTES_PER_WEIGHT_BYTE = 1.25
# A container's limit, its use, and the entry of memory.stat that counts what it can reclaim.
_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
)


def free_memory() -> int:
    """The bytes that this process may still take, of the machine, its container and its `ulimit`."""
    import psutil

    room = [psutil.virtual_memory().available, *_room_in_cgroups()]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (most := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                room.append(most - taken)
    return max(min(room), 0)


def _room_in_cgroups() -> list[int]:
    """A limit may be on this process's own group, as under systemd or Slurm, or on any above it."""
    root, groups, room = Path("/sys/fs/cgroup"), {Path()}, []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                groups |= {Path(name.lstrip("/")), *Path(name.lstrip("/")).parents}
    for group in groups:
        for hierarchy, limit, usage, cache in _CGROUP_FILES:
            folder = root / hierarchy / group
            with suppress(OSError, ValueError, KeyError):  # Without a limit, the file says "max".
                most, used = (int((folder / name).read_text()) for name in (limit, usage))
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                room.append(most - used + int(counts[cache]))
    return room


def is_heavy(graph: Graph) -> bool:
    return graph.stored_bytes > LIGHT_WEIGHTS_BYTES


def are_large(inputs: Iterable[object]) -> bool:
    return sum(getattr(value, "nbytes", 0) for value in inputs) > _LARGE_INPUTS_BYTES


def weights_fit(size: int, budget: int | None = None) -> bool:
    """Whether sessions can hold this many bytes of weights, within the user's `budget` if any."""
    if size <= LIGHT_WEIGHTS_BYTES:
        return True
    if budget is not None and size > budget:
        return False
    return size * _SESSION_BYTES_PER_WEIGHT_BYTE <= free_memory()


def require_room_for_session(graph: Graph) -> None:
    if not weights_fit(graph.stored_bytes):
        raise OnnxscopeError(
            f"Out of memory: this needs the whole model in one session, with its "
            f"{size_text(graph.stored_bytes)} of weights, and {size_text(free_memory())} are free. "
            "Free some memory or use a larger machine. Without optimization, `debug`, `compare` "
            "and `sweep` run such a model in segments."
        )


def require_model_to_blame(label: str, asked: int | None, held: int, weights: int) -> None:
    """Raise if a node ran out of memory for our captured values or for its weights.

    Args:
        label: The node.
        asked: The bytes that it could not get, if onnxruntime says so.
        held: The bytes of captured values in memory.
        weights: The bytes of its weights.
    """
    ours, free = held + weights, free_memory()
    # Less than a quarter of what there is would hardly have saved a node that was killed.
    if ours < free / 4 if asked is None else asked > free + ours:
        return
    advice = "Lower `memory`" if held > weights else "Free some memory, or use a larger machine"
    raise OnnxscopeError(
        f"Out of memory at {label!r}, which shows no fault of the model: its weights take "
        f"{size_text(weights)}, captured values {size_text(held)}, and {size_text(free)} are free. "
        f"{advice}, or give smaller inputs."
    )
