"""The ai.onnx.ml ops that converters of scikit-learn and boosted trees write."""

from typing import Any

from onnxscope.shapes.algebra import Dim, product
from onnxscope.shapes.constraints import Relation, Side
from onnxscope.shapes.facts import Facts
from onnxscope.shapes.step import Step, rule

ML = "ai.onnx.ml"


def _rows(step: Step) -> Dim:
    shape = step.ranked(0, 1)
    return shape[0] if len(shape) > 1 else 1


def _require_features(step: Step, count: int, relation: Relation = "equal") -> None:
    """A list of one attribute value serves any number of features, so a count of 1 says nothing."""
    if count > 1 and len(step.inputs[0].shape or ()) == 2:
        step.require(relation, step.side(0, 1), Side(count), "feature count")


def _fit_weights(step: Step) -> None:
    """The features that a linear model or a tree was trained on."""
    if intercepts := step.node.op_type.startswith("Linear") and step.attribute("intercepts"):
        _require_features(step, len(step.attribute("coefficients", ())) // len(intercepts))
    elif columns := step.attribute("nodes_featureids"):
        _require_features(step, max(columns) + 1, "at_least")


@rule("Normalizer Scaler", domain=ML)
def _to_float(step: Step) -> Facts:
    _require_features(step, len(step.attribute("scale", ())))
    return Facts("float32", step.inputs[0].shape)


@rule("Binarizer Imputer", domain=ML)
def _same_type(step: Step) -> Facts:
    return Facts(step.dtype, step.inputs[0].shape)


@rule("ArrayFeatureExtractor", domain=ML)
def _features(step: Step) -> Facts:
    return Facts(step.dtype, (*(step.ranked(0, 1)[:-1] or (1,)), product(step.shape(1))))


@rule("FeatureVectorizer", domain=ML)
def _vectorizer(step: Step) -> Facts:
    return Facts("float32", (_rows(step), sum(step.attribute("inputdimensions"))))


@rule("LinearRegressor SVMRegressor TreeEnsembleRegressor", domain=ML)
def _regressor(step: Step) -> Facts:
    _fit_weights(step)
    return Facts(
        "float32", (_rows(step), step.attribute("targets", step.attribute("n_targets", 1)))
    )


@rule("LinearClassifier SVMClassifier TreeEnsembleClassifier", domain=ML)
def _classifier(step: Step) -> list[Facts]:
    _fit_weights(step)
    texts = step.attribute("classlabels_strings")
    labels = texts or step.attribute("classlabels_ints") or step.attribute("classlabels_int64s")
    scores: Any = len(labels)
    if step.node.op_type == "LinearClassifier":
        each = len(step.attribute("intercepts"))
        scores = 2 if each == 1 and scores == 2 else each
    elif step.attribute("vectors_per_class") and not step.attribute("prob_a") and scores > 2:
        scores = scores * (scores - 1) // 2  # One for each pair of classes.
    rows = _rows(step)
    return [Facts("string" if texts else "int64", (rows,)), Facts("float32", (rows, scores))]
