"""Frees every size that stands between the sizes at which a model works and the wanted ones."""

from dataclasses import dataclass

from onnxscope.display import count, shape_text
from onnxscope.findings import Edit
from onnxscope.shapes import Analysis
from onnxscope.shapes.frozen_dims.baked_operands import BakedOperand, baked_operands
from onnxscope.shapes.frozen_dims.reshape_search import Sizes, free_reshapes
from onnxscope.shapes.frozen_dims.row_indices import edits_of, first_row_lookups
from onnxscope.transforms import apply_edits

# Each round infers the whole model about seven times: some ten seconds for this many nodes.
_LEAST_ROUNDS, _MOST_ROUNDS, _MOST_NODES = 6, 64, 60_000


@dataclass(frozen=True, slots=True)
class FreedSizes:
    """`analysis` is of the model with the `edits`. `operands` are those that are not Reshapes'.

    `steps` say what was done. `splits` say where a Reshape's target allows another reading.
    """

    edits: tuple[Edit, ...]
    analysis: Analysis
    steps: tuple[str, ...]
    operands: tuple[BakedOperand, ...]
    splits: tuple[str, ...]

    @property
    def guesses(self) -> tuple[str, ...]:
        guessed = (f"to {operand.text} is a guess" for operand in self.operands if operand.is_guess)
        return (*self.splits, *guessed)

    @property
    def text(self) -> str:
        more = f", and likewise {count(len(self.edits) - 1, 'more operand')}"
        return self.steps[0] + (more if self.edits[1:] else "")


def free_sizes(
    analysis: Analysis, working: Sizes, wanted: Sizes, *, search_reshapes: bool = False
) -> FreedSizes:
    """Edit the model until the `wanted` sizes fit, keeping every shape at the `working` sizes.

    Where they cannot be made to fit, the result's `analysis` still has misfits. With
    `search_reshapes`, the Reshapes are looked at even if all sizes fit, since a -1 may hide a dim.
    """
    edits: list[Edit] = []
    steps, splits, operands = list[str](), list[str](), list[BakedOperand]()
    nodes = sum(1 for _ in analysis.graph.walk()) or 1
    for _ in range(min(_LEAST_ROUNDS + _MOST_NODES // nodes, _MOST_ROUNDS)):
        # Reshapes come first, since a -1 that absorbs one dim makes another look frozen.
        reshapes = free_reshapes(analysis, working, wanted, always=search_reshapes)
        label = {edit.target: analysis.graph.node(edit.target).label for edit in reshapes.edits}
        for edit in reshapes.edits:
            steps.append(
                f"give {label[edit.target]} the target {shape_text(edit.arguments['shape'])}"
            )
        splits += [
            f"{label[id]} splits that size, and which part of it varies is a guess"
            for id in reshapes.splits
        ]
        edits += reshapes.edits
        analysis = reshapes.analysis
        if not (misfits := analysis.misfits(wanted)):
            grown = [name for name, size in working.items() if size == 1 != wanted.get(name, 1)]
            if not (lookups := [one for one in first_row_lookups(analysis) if one.batch in grown]):
                break
            new = edits_of(lookups)
            analysis = Analysis(apply_edits(analysis.graph, {}, new)[0])
            edits += new
            steps += [lookup.text for lookup in lookups]
            continue
        tried = [operand.edits for operand in operands]
        for operand in baked_operands(analysis, misfits[0], working, wanted):
            if operand.edits not in tried:
                edited = Analysis(apply_edits(analysis.graph, {}, operand.edits)[0])
                if not edited.violated(working):
                    break
        else:
            break
        analysis = edited
        edits += operand.edits
        steps.append(operand.text)
        operands.append(operand)
    return FreedSizes(tuple(edits), analysis, tuple(steps), tuple(operands), tuple(splits))
