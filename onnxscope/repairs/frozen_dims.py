"""Frees the dims that an export froze in constants, and checks the result at other sizes."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from onnxscope.display import join_words
from onnxscope.findings import Finding
from onnxscope.graph import Graph, has_non_finite
from onnxscope.inputs import shapes_of
from onnxscope.repairs.export_edits import GraphChange, Oracle
from onnxscope.shapes import Analysis, Sizes, by_symbol, generate_inputs, is_batch
from onnxscope.shapes.frozen_dims import (
    FreedSizes,
    free_sizes,
    frozen_constants_of,
    traced_sizes,
)
from onnxscope.transforms import SIZE_ACTIONS, Feeds
from onnxscope.verification import Unverified, compare_outputs, rows_agree, takes_rows_alone

_MOST_TRIED_ALONE = 4


@dataclass(frozen=True, slots=True)
class FreedDim:
    """An edit that frees frozen dims, and the sizes at which to check it.

    The original runs only at `working`; the edited model should run at `others` too. `frozen`
    names every dim that could not change, including those that the edit does not free. `splits`
    say where a Reshape splits a freed size in a way that only agreeing rows can confirm.
    """

    graph_change: GraphChange
    working: Sizes
    others: tuple[Sizes, ...]
    frozen: tuple[str, ...]
    splits: tuple[str, ...]

    @property
    def freed(self) -> list[str]:
        return [n for n, size in self.working.items() if any(o[n] != size for o in self.others)]


def free_dims(analysis: Analysis, feeds: Feeds | None, *, only_fed: bool) -> FreedDim | None:
    """Free the dims that the file holds enough to free, at least for the sizes of `feeds`.

    With `only_fed`, a dim stays frozen if the feeds have the size that works.
    """
    fed = fed_sizes(analysis, feeds or {})
    if (working := traced_sizes(analysis, fed)) is None:
        return None
    frozen = list(_frozen(analysis, working))
    if not frozen:  # A baked crop or pad leaves a dim more than one size, but not the one fed.
        frozen = [name for name in fed if fed[name] != working[name]]
        found = free_sizes(analysis, working, {**working, **fed})
        if not found.operands or found.analysis.misfits(fed):
            return None
        graph_change = _graph_change(analysis, found, working, frozen)
        return FreedDim(graph_change, working, ({**working, **fed},), tuple(frozen), found.splits)
    chosen = [name for name in frozen if not (only_fed and fed.get(name) == working[name])]
    alone = [[name] for name in chosen[:_MOST_TRIED_ALONE]] if len(chosen) > 1 else []
    for names in [chosen, *alone] if chosen else []:
        for others in _other_sizes(working, names, fed):
            found = free_sizes(analysis, working, others[0])
            if found.edits and not any(map(found.analysis.misfits, others)):
                graph_change = _graph_change(analysis, found, working, names)
                return FreedDim(graph_change, working, others, tuple(frozen), found.splits)
    return None


def proven_size_change(finding: Finding) -> GraphChange | None:
    """A change of sizes for which the diagnosis has evidence of its own, as for a static batch."""
    fix = finding.fix
    if not (fix and fix.kind == "repair" and fix.edits and fix.edits[0].action in SIZE_ACTIONS):
        return None
    return GraphChange("baked_size", f"{fix.text} ({fix.outcome})", fix.edits)


def fed_sizes(analysis: Analysis, feeds: Feeds) -> Sizes:
    return analysis.sizes_of(shapes_of(feeds))


def verify_freed_dims(
    oracle: Oracle, mended: Graph, freed_dim: FreedDim, given: Feeds
) -> tuple[list[str], list[str]]:
    """Run the repaired model at the export's sizes and at others.

    Returns a sentence for each check that passed, and cautions about what could not be checked.
    Raises Unverified or ExecutionError if a check fails.
    """
    analysis, working = Analysis(mended), freed_dim.working
    # A -1 meant for one dim can absorb another, so the model may run at sizes where it is wrong.
    held = {name: working[name] for name in freed_dim.frozen if name not in freed_dim.freed}
    if any(held.get(name, size) != size for name, size in fed_sizes(analysis, given).items()):
        raise Unverified(f"it still needs {_sizes_text(analysis, held)}")
    for name in _frozen(analysis, working):
        if name not in freed_dim.frozen:
            raise Unverified(f"{_name(analysis, name)} is no longer dynamic")
    feeds = generate_inputs(analysis, working)
    outputs = oracle.run(mended, feeds)
    compare_outputs(outputs, oracle.expected(feeds)).require(f"at {_sizes_text(analysis, working)}")
    for sizes in freed_dim.others:
        resized = oracle.run(mended, generate_inputs(analysis, sizes))
        if has_non_finite(dict(resized)) and not has_non_finite(dict(outputs)):
            raise Unverified(f"at {_sizes_text(analysis, sizes)}, its outputs are not finite")
    seen = [
        f"at {_sizes_text(analysis, working)}, where the original works, the outputs are unchanged",
        f"it runs at {' and at '.join(_sizes_text(analysis, sizes) for sizes in freed_dim.others)}",
    ]
    unchecked = {}
    for name in freed_dim.freed:
        label = _name(analysis, name)
        rows = _rows_along(analysis, working, name)
        baked = next(frozen_constants_of(analysis, working, name), None)
        # Rows agree with a scale or a window that is frozen too, but no model scales by its batch.
        rows_decide = not baked or is_batch(analysis, name)
        if rows and rows_decide and rows_agree(partial(oracle.run, mended), oracle.expected, *rows):
            seen.append(f"along {label}, each row gives what the original gives for it")
        elif working[name] == 1:
            raise Unverified(
                f"{label} was 1 at export, so the file does not say where it "
                "belongs in the model, and rows do not come out as they do alone"
            )
        elif baked:
            raise Unverified(f"{label}={working[name]} is also baked into {baked.label}")
        elif rows and is_batch(analysis, name) and takes_rows_alone(oracle.expected, *rows):
            raise Unverified(f"along {label}, rows do not come out as they do in the original")
        elif freed_dim.splits:
            raise Unverified(freed_dim.splits[0])
        else:
            unchecked[name] = working[name]
    return seen, list(_cautions(analysis, held, unchecked))


def _cautions(analysis: Analysis, held: Sizes, unchecked: Sizes) -> Iterator[str]:
    if held:
        yield f"It still needs {_sizes_text(analysis, held)}."
    if unchecked:
        yield (
            f"Beyond {_sizes_text(analysis, unchecked)}, the original has no values to check it against. "
            "Compare it with the source model at another size."
        )


def _frozen(analysis: Analysis, working: Sizes) -> Iterator[str]:
    """The dims that fit at no size nearby, while the others stay."""
    about, broken = by_symbol(analysis.meant_constraints), analysis.misfits(working)
    for name, size in working.items():
        others = {size + 1, 2 * size, 3 * size, size - 1, size // 2} - {0, size}
        nearby = (ChainMap({name: other}, working) for other in others)  # type: ignore[arg-type]
        deciding = [*broken, *about[name]]
        if all(any(c.holds(sizes) is False for c in deciding) for sizes in nearby):
            yield name


def _other_sizes(working: Sizes, names: Sequence[str], fed: Sizes) -> Iterator[tuple[Sizes, ...]]:
    """Sizes at which to test an edit. Each dim changes differently, so that a mix-up shows."""

    def moved(sizes: Sequence[int]) -> Sizes:
        return {**working, **dict(zip(names, sizes, strict=True))}

    old = list(enumerate(working[name] for name in names))
    yield moved([size + 1 + 2 * at for at, size in old]), moved([2 * size + 1 for _, size in old])
    yield moved([size * (2 + at) for at, size in old]), moved([size * (3 + at) for at, size in old])
    # Smaller sizes too, since a position table may end at the export's size.
    smaller = moved([size - 1 if size > 2 else size + 1 for _, size in old])
    yield smaller, moved([max(size // 2, 1) if size > 3 else size + 2 for _, size in old])
    if all(fed.get(name, working[name]) != working[name] for name in names):
        yield (moved([fed[name] for name in names]),)


def _graph_change(
    analysis: Analysis, found: FreedSizes, working: Sizes, names: list[str]
) -> GraphChange:
    sizes = _sizes_text(analysis, {name: working[name] for name in names})
    text = "; ".join((f"freed {sizes}: {found.text}", *found.guesses[:1]))
    return GraphChange("baked_size", text, found.edits)


def _rows_along(
    analysis: Analysis, working: Sizes, name: str
) -> tuple[Feeds, Mapping[str, int], int] | None:
    """Inputs with three sets of rows along a dim, their axes, and the rows in each set."""
    tripled = {**working, name: 3 * working[name]}
    if analysis.violated(tripled):
        return None
    return generate_inputs(analysis, tripled, seed=1), analysis.input_axes(name), working[name]


def _name(analysis: Analysis, name: str) -> str:
    return analysis.symbols[name].declared or name


def _sizes_text(analysis: Analysis, sizes: Sizes) -> str:
    return join_words(f"{_name(analysis, name)}={size}" for name, size in sizes.items())
