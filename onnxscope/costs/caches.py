"""What a decoder's cache costs for each token."""

from onnxscope.costs.amounts import UNKNOWN, Amount, Figure
from onnxscope.costs.sizes import TensorSizes, UnknownSizeError, bytes_of
from onnxscope.graph.analysis import Cache, Decoder, decoder_of
from onnxscope.shapes.algebra import Dim, exact_quotient


def cache_bytes_per_token(sizes: TensorSizes) -> Figure | None:
    """The bytes by which the caches of one sequence grow with a token; None for no decoder."""
    decoder = decoder_of(sizes.analysis.graph)
    if decoder is None:
        return None
    return Amount(_per_token(sizes, decoder, cache) for cache in decoder.growing).figure()


def _per_token(sizes: TensorSizes, decoder: Decoder, cache: Cache) -> Dim:
    try:
        shape, batch = list(sizes.shape(cache.past)), sizes.shape(decoder.tokens)[0]
        del shape[cache.axis]
        whole = bytes_of(sizes.facts(cache.past).dtype, shape)
    except UnknownSizeError:
        return UNKNOWN
    # An export may give each input's batch axis a name of its own. Stacked keys and values lead.
    own_batch = shape[1 if len(shape) == 4 and shape[0] == 2 else 0]
    divisor = own_batch if len(shape) > 2 and batch not in shape else batch
    return exact_quotient(whole, divisor) or whole
