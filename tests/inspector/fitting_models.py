"""Small models with tensors that have a meaning: a photo, scores, tokens and trees."""

import numpy as np
import tokenizers

from tests.support.models import parse

LABELS = [f"class {at}" for at in range(19)] + ["<b>cat</b>"]
WORDS = ["[UNK]", "the", "cat", "sat", "<on>", "a", "mat"]
SENTENCE = np.array([[1, 2, 3, 4, 6]])


def photo(*, channels_last=False):
    """12 rows by 20 columns from 0 to 1, with a red pixel in the corner."""
    pixels = np.random.default_rng(0).uniform(0, 1, (1, 3, 12, 20)).astype(np.float32)
    pixels[0, :, 0, 0] = 1, 0, 0
    return pixels.transpose(0, 2, 3, 1).copy() if channels_last else pixels


def classifier(*, channels_last=False, spoiled_filter=None):
    """Its `maps` have the most energy in channel 4, and its last class always wins."""
    rng = np.random.default_rng(1)
    filters = rng.uniform(0.1, 0.2, (6, 3, 3, 3)).astype(np.float32)
    filters[4] *= 5
    if spoiled_filter is not None:
        filters[spoiled_filter] *= 2
    dims, order = ("12, 20, 3", "0, 3, 1, 2") if channels_last else ("3, 12, 20", "0, 1, 2, 3")
    return parse(
        f"""(float[1, {dims}] x) => (float[1, 20] y) {{
            first = Transpose<perm = [{order}]>(x)
            conv = Conv(first, filters)
            maps = Relu(conv)
            pooled = GlobalAveragePool(maps)
            flat = Flatten(pooled)
            y = Gemm(flat, head, bias)
        }}""",
        filters=filters,
        head=rng.normal(0, 0.05, (6, 20)).astype(np.float32),
        bias=np.array([0] * 19 + [4], np.float32),
    )


def language_model():
    """Two heads of attention, whose size is that of the sentence, and logits for WORDS."""
    rng = np.random.default_rng(2)
    return parse(
        """(int64[1, 5] input_ids) => (float[1, 5, 7] logits) {
            hidden = Gather(table, input_ids)
            split = Reshape(hidden, heads)
            queries = Transpose<perm = [0, 2, 1, 3]>(split)
            keys = Transpose<perm = [0, 2, 3, 1]>(split)
            products = MatMul(queries, keys)
            weights = Softmax(products)
            mixed = MatMul(weights, queries)
            turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
            joined = Reshape(turned, whole)
            logits = MatMul(joined, head)
        }""",
        table=rng.normal(size=(7, 10)).astype(np.float32),
        heads=np.array([1, 5, 2, 5]),
        whole=np.array([1, 5, 10]),
        head=rng.normal(size=(10, 7)).astype(np.float32),
    )


def tokenizer():
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    return tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, WORDS[0]))


def two_trees(threshold=0.5):
    """Tree 0 tests x[0] against `threshold`, and then x[1]. Tree 1 tests x[1]."""
    return parse(
        f"""(float[N, 2] x) => (float[N, 1] y) {{
            [forest] y = ai.onnx.ml.TreeEnsembleRegressor<
                n_targets = 1,
                nodes_treeids = [0, 0, 0, 0, 0, 1, 1, 1],
                nodes_nodeids = [0, 1, 2, 3, 4, 0, 1, 2],
                nodes_featureids = [0, 0, 1, 0, 0, 1, 0, 0],
                nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LT", "LEAF", "LEAF",
                               "BRANCH_LEQ", "LEAF", "LEAF"],
                nodes_values = [{threshold}, 0.0, 2.0, 0.0, 0.0, 7.0, 0.0, 0.0],
                nodes_truenodeids = [1, 0, 3, 0, 0, 1, 0, 0],
                nodes_falsenodeids = [2, 0, 4, 0, 0, 2, 0, 0],
                target_treeids = [0, 0, 0, 1, 1],
                target_nodeids = [1, 3, 4, 1, 2],
                target_ids = [0, 0, 0, 0, 0],
                target_weights = [1.0, 2.0, 3.0, 10.0, 20.0]
            >(x)
        }}""",
        domains=["ai.onnx.ml"],
    )
