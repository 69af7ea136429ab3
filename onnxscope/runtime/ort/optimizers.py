"""The graph that onnxruntime really runs, and which of its optimizers changes a result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from onnxscope.graph import Graph, load
from onnxscope.graph.io import temporary_folder
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.options import LEVELS, Options
from onnxscope.runtime.ort.executor import open_model, run_untouched

# onnxruntime has no call that lists them, and ignores a name that it does not know.
# Single rules come before the transformers that hold them, so that the narrower is named.
OPTIMIZERS = tuple(
    """
    CastChainElimination CastElimination ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion
    EliminateDropout EliminateIdentity EliminateSlice ExpandElimination FuseReluClip
    GemmSumFusion GemmTransposeFusion LabelEncoderFusion MatMul_BatchNormalization_Fusion
    NoopElimination NotWhereFusion Pad_Fusion PreShapeNodeElimination UnsqueezeElimination
    ClipQuantRewrite ReluQuantRewrite
    DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination MatMulAddFusion
    ReshapeFusion SliceConcatToSpaceToDepthFusion GeluFusion GeluFusionL1 GeluFusionL2
    LayerNormFusion LayerNormFusionL1 LayerNormFusionL2 QDQPropagationTransformer
    WeightBiasQuantization WhereDummyDq TransposeOptimizer TransposeOptimizer_CPUExecutionProvider
    QDQS8ToU8Transformer QDQSelectorActionTransformer Avx2WeightS8ToU8Transformer
    GemmActivationFusion MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion
    ConvActivationFusion SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
    GroupQueryAttentionFusion GroupQueryAttentionPreNormFusion SkipLayerNormFusion
    BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion SwiGluFusion GeluApproximation
    BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion MatMulActivationFusion MatMulNBitsFusion
    DQMatMulNBitsFusion MatMulNBitsMlpFusion MatMulNBitsQkvFusion QDQFinalCleanupTransformer
    NchwcTransformer NhwcTransformer ConvAddActivationFusion
    FuseFp16InitializerToFp32NodeTransformer
    ConstantFolding Level1_RuleBasedTransformer Level2_RuleBasedTransformer
    """.split()
)
_MOST_CULPRITS = 8


@dataclass(frozen=True, slots=True)
class Culprits:
    """The lowest `level` that goes wrong, the highest that does not, and the optimizers to disable.

    `optimizers` is empty if disabling those that we know does not help.
    """

    level: str
    safe_level: str
    optimizers: tuple[str, ...]


def optimized_graph(graph: Graph, options: Options) -> Graph:
    """The model after onnxruntime's optimizers. Raises ExecutionError if it cannot be saved."""
    with temporary_folder() as folder:
        path = folder / "optimized.onnx"
        open_model(graph, options, optimized_path=str(path))
        return load(path.read_bytes())


def find_culprits(
    graph: Graph,
    feeds: Mapping[str, Value],
    options: Options,
    agree: Callable[[dict[str, Value], dict[str, Value]], bool],
) -> Culprits | None:
    """None if the outputs at `options.optimization` `agree` with those of a plain run."""

    def outputs(level: str, disabled: tuple[str, ...] = ()) -> dict[str, Value] | None:
        chosen = replace(options, optimization=level, disabled_optimizers=disabled)
        try:
            return run_untouched(graph, feeds, chosen)
        except ExecutionError:
            return None

    def is_right(level: str, disabled: tuple[str, ...] = ()) -> bool:
        got = outputs(level, disabled)
        return got is not None and plain is not None and agree(got, plain)

    plain, wanted = outputs("none"), options.optimization
    if plain is None or is_right(wanted) or not is_right("none"):  # The last: a random model.
        return None
    level = next(level for level in LEVELS[1:] if level == wanted or not is_right(level))
    needed: tuple[str, ...] = ()
    candidates = OPTIMIZERS if is_right(wanted, OPTIMIZERS) else ()
    while candidates and not (needed and is_right(wanted, needed)):
        if len(needed) == _MOST_CULPRITS:
            needed = ()
            break
        # The shortest run of candidates that helps ends with one that is needed.
        low, high = 0, len(candidates)
        while high - low > 1:
            middle = (low + high) // 2
            helps = is_right(wanted, needed + candidates[:middle])
            low, high = (low, middle) if helps else (middle, high)
        needed, candidates = (candidates[low], *needed), candidates[:low]
    return Culprits(level, LEVELS[LEVELS.index(level) - 1], needed)
