"""Tree ensembles, and the ops that converters of scikit-learn put around them."""

import math

from onnxscope.graph.analysis import TREE_OPS, Forest, Split, op_set
from onnxscope.provenance.steps import Element, Index, Step, element_rules


@element_rules.register(TREE_OPS)
def _tested_features(step: Step, index: Index) -> list[Element]:
    """The features that the row's paths test: a missing one first, then the closest calls."""
    data = step.data.array
    at = index[:1] if data.ndim > 1 else ()
    row = data[at]

    def margin(split: Split) -> float:
        value = float(row[split.feature])
        if not math.isfinite(value):
            return -1.0
        return abs(value - split.threshold) / (max(abs(value), abs(split.threshold)) or 1.0)

    splits = sorted(Forest(step.node).splits(row), key=margin)
    features = dict.fromkeys(split.feature for split in splits)
    return [step.data.at((*at, feature)) for feature in features]


@element_rules.register(op_set(ml="Binarizer Imputer LabelEncoder Normalizer Scaler"))
def _same_element(step: Step, index: Index) -> list[Element]:
    return [step.data.broadcast_to(index)]


@element_rules.register(op_set(ml="OneHotEncoder"))
def _encoded_element(step: Step, index: Index) -> list[Element]:
    return [step.data.at(index[:-1])]


@element_rules.register(op_set(ml="ArrayFeatureExtractor"))
def _extracted_feature(step: Step, index: Index) -> list[Element]:
    data, columns = step.data, step.input(1)
    row = index[:-1] if len(data.shape) > 1 else ()
    return [data.at((*row, columns.array.flat[index[-1]])), columns.at_flat(index[-1])]
