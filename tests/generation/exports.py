"""One tiny transformer, exported by torch behind the interfaces that people give their decoders."""

import io
import warnings
from dataclasses import dataclass
from functools import cache

import onnx
import torch
from torch import nn

WORDS, WIDTH, HEADS, LAYERS, ROOM = 64, 32, 2, 2, 48
HEAD = WIDTH // HEADS
PROMPT = [3, 9, 27, 17, 51]
OLD, NEW = 12, 3  # The lengths in the export's example.
WINDOW = 8
HIDDEN = torch.finfo(torch.float32).min


def rotate(x, cos, sin):
    return x * cos + torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * sin


def append(past, new):
    return torch.cat([past, new], 2)


class Attention(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))

    def forward(self, x, cos, sin, mask, old_keys, old_values, extend):
        batch, length, _ = x.shape
        parts = (f(x).view(batch, length, HEADS, HEAD) for f in (self.q, self.k, self.v))
        q, k, v = (part.transpose(1, 2) for part in parts)
        keys, values = extend(old_keys, rotate(k, cos, sin)), extend(old_values, v)
        weights = (rotate(q, cos, sin) @ keys.transpose(2, 3) / HEAD**0.5 + mask).softmax(-1)
        y = self.o((weights @ values).transpose(1, 2).reshape(batch, length, WIDTH))
        return y, extend(old_keys, k) if self.fault == "unrotated_keys" else keys, values


class Transformer(nn.Module):
    """Its own `forward` takes ids alone, as a reference in transformers does."""

    def __init__(self, fault=None):
        super().__init__()
        torch.manual_seed(0)
        self.fault = fault
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(Attention(fault) for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        for weight in self.layers.parameters():
            weight.data *= 3
        positions = torch.arange(16 if fault == "short_table" else 64)[:, None]
        angles = (positions * 100.0 ** -(torch.arange(0, HEAD, 2) / HEAD)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        self.eval()

    def forward(self, ids):
        empty = torch.zeros(ids.shape[0], HEADS, 0, HEAD)
        return self.after(ids, [empty] * 2 * LAYERS)[0]

    def after(self, ids, past, positions=None, keep=None, window=None):
        new, old = ids.shape[1], past[0].shape[2]
        counted = torch.arange(new) + (int(old) if self.fault == "baked_positions" else old)
        if positions is None:
            positions = counted[None]
        elif self.fault == "baked_positions":
            positions = positions * 0 + counted
        offset = {"baked_mask_offset": OLD, "no_mask_offset": 0}.get(self.fault, old)
        ahead = torch.arange(old + new)[None] - (torch.arange(new)[:, None] + offset)
        seen = (ahead <= (1000 if self.fault == "no_mask" else 0))[None, None]
        seen = seen if window is None else seen & (ahead > -window)
        seen = seen if keep is None else seen & (keep[:, None, None] > 0)
        return self.masked(ids, past, positions, torch.where(seen, 0.0, HIDDEN))

    def masked(self, ids, past, positions, mask, extend=append):
        if self.fault == "clamped_positions":
            positions = positions.clamp(max=15)
        if self.fault == "wrapped_positions":
            positions = positions % 16
        x, present = self.embed(ids), []
        cos, sin = self.cos[positions][:, None], self.sin[positions][:, None]
        for at, layer in enumerate(self.layers):
            y, *made = layer(x, cos, sin, mask, *past[2 * at : 2 * at + 2], extend)
            x, present = x + y, present + made
        if self.fault == "swapped_caches":
            present[2:] = present[:1:-1]
        if self.fault == "swapped_layers":
            present = present[2:] + present[:2]
        if self.fault == "short_cache":
            present = [made[:, :, -WINDOW:] for made in present]
        return self.head(self.norm(x)), *present


@dataclass
class Interface:
    """`inputs` and `outputs` give each name its dims. An input has its example too."""

    call: object
    inputs: dict
    outputs: dict


def ids(name="input_ids", dims=("batch_size", "sequence_length"), length=NEW):
    return {name: (torch.ones(1, length, dtype=torch.long), dims)}


def caches(names, shape=(1, HEADS, OLD, HEAD), dims=("batch_size", None, "past_sequence_length")):
    return {name: (torch.zeros(shape), dims) for name in names}


def each_cache(pattern):
    return [
        pattern.format(layer=at, part=part) for at in range(LAYERS) for part in ("key", "value")
    ]


LOGITS = {"logits": ("batch_size", "sequence_length")}
GROWN = ("batch_size", None, "total_sequence_length")
PAST, PRESENT = each_cache("past_key_values.{layer}.{part}"), each_cache("present.{layer}.{part}")


def optimum(net):
    return Interface(
        lambda x, keep, positions, *past: net.after(x, past, positions, keep),
        ids()
        | ids("attention_mask", ("batch_size", "total_sequence_length"), OLD + NEW)
        | ids("position_ids")
        | caches(PAST),
        LOGITS | dict.fromkeys(PRESENT, GROWN),
    )


def nameless(net):
    """Neither the tensors nor their dims have names that say anything."""
    return Interface(
        lambda x, keep, positions, *past: net.after(x, past, positions, keep),
        ids("arg0", ("s0", "s1"))
        | ids("arg1", ("s0", "s2"), OLD + NEW)
        | ids("arg2", ("s0", "s1"))
        | caches(["arg3", "arg4", "arg5", "arg6"], dims=("s0", None, "s3")),
        {"y": ("s0", "s1")} | dict.fromkeys(["y1", "y2", "y3", "y4"], ("s0", None, "s2")),
    )


def stacked_by_layer(net):
    """As onnxruntime's GPT-2 has them: keys and values in one tensor, with a float mask."""

    def call(x, positions, keep, *past):
        logits, *made = net.after(x, [part for both in past for part in both], positions, keep)
        return logits, *(torch.stack(made[2 * at : 2 * at + 2]) for at in range(LAYERS))

    dims = (None, "batch_size", None, "past_seq_len")
    return Interface(
        call,
        ids()
        | ids("position_ids")
        | {"attention_mask": (torch.ones(1, OLD + NEW), ("batch_size", "total_seq_len"))}
        | caches(["past_0", "past_1"], (2, 1, HEADS, OLD, HEAD), dims),
        LOGITS | dict.fromkeys(["present_0", "present_1"], (*dims[:3], "total_seq_len")),
    )


def one_cache(net):
    """Every layer in one tensor, int32 ids, and the last position's logits alone."""

    def call(x, past):
        logits, *made = net.after(x, past.unbind())
        return torch.stack(made), logits[:, -1]

    return Interface(
        call,
        {"x": (torch.ones(1, NEW, dtype=torch.int32), (None, "n"))}
        | caches(["kv"], (2 * LAYERS, 1, HEADS, OLD, HEAD), (None, None, None, "t")),
        {"kv_next": (None, None, None, "t_next"), "next_word": ()},
    )


def time_first(net):
    """As fairseq has them: time before batch, in the ids and in the caches."""

    def call(x, *past):
        split = [part.view(-1, 1, HEADS, HEAD).permute(1, 2, 0, 3) for part in past]
        logits, *made = net.after(x.T, split)
        return logits.transpose(0, 1), *(part.permute(2, 0, 1, 3).flatten(2) for part in made)

    return Interface(
        call,
        {"prev_output_tokens": (torch.ones(NEW, 1, dtype=torch.long), ("T",))}
        | caches(each_cache("memory_{part}{layer}"), (OLD, 1, WIDTH), ("S",)),
        {"scores": ("T",)} | dict.fromkeys(each_cache("memory_{part}{layer}_out"), ("S2",)),
    )


def added_mask(net):
    """The caller makes the mask, of rank 4. The outputs are in another order than the inputs."""

    def call(x, mask, positions, *past):
        logits, *made = net.masked(x, past, positions, mask)
        return *made[::-1], logits

    return Interface(
        call,
        ids("tokens")
        | {"bias": (torch.zeros(1, 1, NEW, OLD + NEW), (None, None, "sequence_length", "all"))}
        | ids("where")
        | caches(each_cache("{part}_in_{layer}")),
        dict.fromkeys(each_cache("{part}_out_{layer}")[::-1], GROWN) | LOGITS,
    )


def only_new(net):
    """The caller appends to the caches, and says how many tokens they hold."""

    def call(x, offset, *past):
        logits, *made = net.after(x, past, (torch.arange(x.shape[1]) + offset)[None])
        return logits, *(part[:, :, past[0].shape[2] :] for part in made)

    return Interface(
        call,
        ids() | {"n": (torch.tensor([OLD]), ())} | caches(PAST),
        LOGITS | dict.fromkeys(each_cache("new_{part}_{layer}"), ("batch_size", None, "fresh")),
    )


def counted(net, name="position", shift=0):
    """One number places the new tokens: the first one's position, or the length with them."""

    def call(x, number, *past):
        start = number - shift * x.shape[1]
        return net.after(x, past, (torch.arange(x.shape[1]) + start)[None])

    return Interface(
        call,
        ids() | {name: (torch.tensor([OLD + shift * NEW]), ())} | caches(PAST),
        LOGITS | dict.fromkeys(PRESENT, GROWN),
    )


def counted_with_new(net):
    return counted(net, "seq_len", 1)


def padding_mask(net):
    """As torch's own attention has it: true hides a token."""
    return Interface(
        lambda x, hide, *past: net.after(x, past, keep=(~hide).long()),
        ids()
        | {"key_padding_mask": (torch.zeros(1, OLD + NEW) > 0, ("batch_size", "all"))}
        | caches(PAST),
        LOGITS | dict.fromkeys(PRESENT, GROWN),
    )


def square_mask(net, is_bool=False):
    """The caller's mask has a row for each new token, and no batch."""

    def call(x, mask, positions, *past):
        return net.masked(x, past, positions, torch.where(mask, HIDDEN, 0.0) if is_bool else mask)

    mask = torch.zeros(NEW, OLD + NEW, dtype=torch.bool if is_bool else torch.float32)
    return Interface(
        call,
        ids() | {"mask": (mask, ("rows", "columns"))} | ids("position_ids") | caches(PAST),
        LOGITS | dict.fromkeys(PRESENT, GROWN),
    )


def square_hiding_mask(net):
    return square_mask(net, is_bool=True)


def counted_mask(net):
    """Nameless. As in OPT, the positions are the mask's running sum. Hidden states come out too."""

    def call(keep, x, *past):
        positions = (keep.cumsum(1) - 1)[:, past[0].shape[2] :]
        return net.embed(x), *net.after(x, past, positions, keep)

    return Interface(
        call,
        ids("a", ("s0", "s2"), OLD + NEW)
        | ids("b", ("s0", "s1"))
        | caches("cdef", dims=("s0", None, "s3")),
        dict.fromkeys("uv", ("s0", "s1")) | dict.fromkeys("wxyz", ("s0", None, "s2")),
    )


def words_first(net):
    """The logits are [batch, words, tokens], as a convolution gives them."""

    def call(x, *past):
        logits, *made = net.after(x, past)
        return logits.transpose(1, 2), *made

    outputs = {"logits": ("batch_size", None, "sequence_length")} | dict.fromkeys(PRESENT, GROWN)
    return Interface(call, ids() | caches(PAST), outputs)


def shifting_cache(net):
    """A cache of fixed length that moves left. The mask hides its empty front."""

    def call(x, keep, positions, *past):
        logits, *made = net.after(x, past, positions, keep)
        return logits, *(part[:, :, -ROOM:] for part in made)

    return Interface(
        call,
        ids()
        | ids("attention_mask", ("batch_size", "all"), ROOM + NEW)
        | ids("position_ids")
        | caches(PAST, (1, HEADS, ROOM, HEAD), ("batch_size",)),
        LOGITS | dict.fromkeys(PRESENT, ("batch_size",)),
    )


def static_cache(net, length=NEW, cache_dims=()):
    """As gpt-fast has it: caches of a fixed length, written in place at `input_pos`."""

    def call(x, places, *past):
        mask = torch.where(torch.arange(past[0].shape[2])[None] <= places[:, None], 0.0, HIDDEN)
        return net.masked(
            x, past, places[None], mask, lambda old, new: old.index_copy(2, places, new)
        )

    dim = None if length == 1 else "n"
    return Interface(
        call,
        ids("idx", (None, dim), length)
        | {"input_pos": (torch.arange(length), (dim,))}
        | caches(each_cache("{part}_cache_{layer}"), (1, HEADS, ROOM, HEAD), cache_dims),
        {"logits": (None, dim)} | dict.fromkeys(each_cache("updated_{part}_cache_{layer}"), ()),
    )


def open_buffer(net):
    return static_cache(net, cache_dims=(None, None, "room"))


def one_token(net):
    return static_cache(net, 1)


def sliding_window(net):
    def call(x, positions, *past):
        logits, *made = net.after(x, past, positions, window=WINDOW)
        return logits, *(part[:, :, 1 - WINDOW :] for part in made)

    return Interface(
        call, ids() | ids("position_ids") | caches(PAST), LOGITS | dict.fromkeys(PRESENT, GROWN)
    )


def no_cache(net):
    return Interface(net.forward, ids(), LOGITS)


def recurrent(net):
    net.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
    for weight in net.lstm.parameters():
        weight.data *= 3

    def call(x, h, start):
        y, (h, c) = net.lstm(net.embed(x), (h, start))
        c = start * 0.5 if net.fault == "frozen_state" else c
        return net.head(y), *((c, h) if net.fault == "swapped_caches" else (h, c))

    return Interface(
        call,
        ids(dims=(None, "n")) | caches(["h0", "c0"], (1, 1, WIDTH), ()),
        {"out": (None, "n"), "hn": (), "cn": ()},
    )


INTERFACES = (
    *(optimum, nameless, stacked_by_layer, one_cache, time_first, added_mask, only_new),
    *(static_cache, one_token, sliding_window, no_cache, recurrent, open_buffer),
    *(counted, counted_with_new, padding_mask, square_mask, square_hiding_mask, counted_mask),
    *(words_first, shifting_cache),
)


class Wrapped(nn.Module):
    def __init__(self, net, call):
        super().__init__()
        self.net, self.call = net, call

    def forward(self, *inputs):
        return self.call(*inputs)


def wrapped(fault=None, interface=optimum):
    """The module that is exported, which takes the same inputs as the export."""
    net = Transformer(fault)
    return Wrapped(net, interface(net).call).eval()


def exported(fault=None, interface=optimum):
    return onnx.load_from_string(_exported(fault, interface))


@cache
def _exported(fault, interface):
    net, file = Transformer(fault), io.BytesIO()
    made = interface(net)
    dims = {name: dims for name, (_, dims) in made.inputs.items()} | made.outputs
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Wrapped(net, made.call).eval(),
            tuple(example for example, _ in made.inputs.values()),
            file,
            dynamo=False,
            opset_version=18,
            input_names=list(made.inputs),
            output_names=list(made.outputs),
            dynamic_axes={n: {at: d for at, d in enumerate(own) if d} for n, own in dims.items()},
        )
    return file.getvalue()
