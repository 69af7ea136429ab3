"""Where a tree ensemble sends a value that equals a threshold, or is missing."""

from collections.abc import Iterator

import numpy as np

from onnxscope.comparison.alternatives.table import Option, Site, option, row
from onnxscope.graph.analysis import op_set
from onnxscope.phrases import phrase, public

_LISTED_TREES = op_set(ml="TreeEnsembleClassifier TreeEnsembleRegressor")
_OTHER_SIDE = {"BRANCH_LEQ": "BRANCH_LT", "BRANCH_GTE": "BRANCH_GT"}
_OTHER_SIDE |= {strict: loose for loose, strict in _OTHER_SIDE.items()}


@row(_LISTED_TREES)
def tree_ties(site: Site) -> Iterator[Option]:
    modes = site.attributes["nodes_modes"]
    if own := next((mode for mode in modes if mode in _OTHER_SIDE), None):
        names = {"own": public(own), "meant": public(_OTHER_SIDE[own])}
        cause = phrase(
            "a value that equals its threshold takes the other branch in the reference: the "
            "reference tests as {meant} does, not {own}, or its threshold was rounded to that value",
            **names,
        )
        changed = {"nodes_modes": [_OTHER_SIDE.get(mode, mode) for mode in modes]}
        yield option(
            own, cause, phrase("change its {own} tests to {meant}", **names), attributes=changed
        )


@row(_LISTED_TREES)
def tree_missing_values(site: Site) -> Iterator[Option]:
    if not np.isnan(site.value(site.node.inputs[0])).any():
        return
    for tracks, side in enumerate(("false", "true")):
        cause = phrase(
            "the reference sends a missing value down each {side} branch, and it does not",
            side=public(side),
        )
        advice = phrase(
            "set nodes_missing_value_tracks_true to {tracks} throughout", tracks=public(tracks)
        )
        changed = {
            "nodes_missing_value_tracks_true": [tracks] * len(site.attributes["nodes_modes"])
        }
        yield option(side, cause, advice, attributes=changed)
