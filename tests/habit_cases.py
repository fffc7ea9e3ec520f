"""One table of code written for PyTorch, which must give the same here with `ops` for both `torch` and `F`.

A case is an expression over `INPUTS`. One that has a layer before `->` calls it as `layer`.
"""

import itertools
import math

import numpy as np

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


NUMBERS = [0, -0.0, 0.1, -0.3, 1, -1, 2.5, 7, -7, 1e-20, 12345.678, -3e7, math.inf, -math.inf, math.nan]
DIVISORS = [0.1, -0.3, 1, -2, 2.5, 7, 3e38, math.inf, -math.inf, 0, math.nan]

# Each input, and its shape when its sizes are dynamic.
INPUTS = {
    "x": (normal(2, 3, 4), "b n d"),
    "y": (normal(2, 3, 4), "b n d"),
    "w": (normal(4, 5), "d e"),
    "v": (normal(4), "d"),
    "square": (normal(4, 4), "d d"),
    "half": ((normal(3, 4) * 200).astype(np.float16), "n d"),
    "whole": (rng.integers(-9, 9, (3, 4)), "n d"),
    "small": (rng.integers(-128, 128, (3, 4)).astype(np.int8), "n d"),
    "ids": (np.array([[1, 0, -1], [0, -2, 1]]), "b n"),
    "picks": (rng.integers(0, 3, (2, 3, 2)), "b n 2"),
    "mask": (rng.random((3, 4)) < 0.5, "n d"),
    "numbers": (np.float32(NUMBERS)[:, None], "r 1"),
    "divisors": (np.float32(DIVISORS), "s"),
    "extremes": (np.float32([[math.nan, math.inf, 1], [-0.0, 1e-20, 3], [-3, 6, 100], [-100, 1e4, -1e4]]), "r 3"),
    "signal": (normal(2, 4, 11), "b 4 t"),
    "image": (normal(2, 4, 5, 7), "b 4 h w"),
    "tiles": (normal(2, 8, 4, 6), "b 8 h w"),
    "volume": (normal(1, 2, 3, 4, 5), "1 2 z u s"),
    "steps": (normal(3, 2, 4), "n b 4"),
    "memory": (normal(5, 2, 4), "m b 4"),
    "state": (normal(4, 2, 5), "4 b 5"),
    "q": (normal(2, 4, 3, 8), "b 4 n 8"),
    "k": (normal(2, 4, 5, 8), "b 4 m 8"),
    "bias": (normal(3, 5), "n m"),
    "seen": (np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool), "n m"),
    "causal": (np.triu(np.ones((3, 3), bool), 1), "n n"),
    "padded": (np.array([[0, 0, 1], [0, 0, 0]], bool), "b n"),
    "padded_memory": (np.array([[0, 0, 0, 1, 1], [0, 1, 0, 0, 0]], bool), "b m"),
}
FIXED = "  # fixed"  # It marks a case that needs fixed sizes.
EAGER = "  # eager"  # It marks a case that reads values.


def each(template, *choices):
    """The template with every combination of the choices, each of which is a list or has `|` between its items."""
    lists = [choice.split("|") if isinstance(choice, str) else choice for choice in choices]
    return [template.format(*items) for items in itertools.product(*lists)]


SHAPES = [
    "x * x.size(1) * x.size()[0] * x.size(-1) * x.ndim * x.dim() * x.numel()",
    "x * len(x)" + FIXED,
    "x * x.flatten()[3].item() + v.tolist()[1] + whole.sum().item()" + EAGER,
    *each("x.{}({})", "view|reshape", "-1|(-1,)|x.size(0), -1|x.size()[:-1] + (1, x.size(-1))"),
    *each("x.permute({})", "2, 0, 1|(-1, 0, -2)|[1, 0, 2]"),
    *each("x.transpose({})", "1, 2|-2, -1|0, -1|1, 1|dim0=0, dim1=1"),
    *each("x.flatten({})", "|1|-2|0, 1|start_dim=1|end_dim=-2"),
    *each("x.unsqueeze({0}).squeeze({0})", "0|-1|dim=1|dim=-2"),
    *each("x.flip({})", "0|-1, 0|(1, 2)|dims=[-2]"),
    *each("x[:, :1].expand({})", "-1, 5, -1|(2, -1, 3, x.size(2))|x.size()"),
    *each("w.repeat({})", "2, 1|(1, 3)|2, 1, 2"),
    *each("x.repeat_interleave({})", "2|3, 1|2, dim=-1|x.size(0), 0"),
    *each("x.chunk({})", "2|2, -1|2, dim=1|1, dim=0|4, dim=2|3, dim=1"),
    *each("signal.chunk({})" + FIXED, "4, -1|5, -1|20, -1|3, 1"),
    *each("x.split({})", "[1, x.size(1) - 1], 1|(x.size(2) - 3, 2, 1), dim=-1"),
    *each("x.unbind({})" + FIXED, "|1|dim=-1"),
    *each("x.{}({})", "tril|triu", "|1|diagonal=-1"),
    "w.t(), w.T, x.transpose(0, 1).contiguous().view(-1).detach(), v.expand_as(x)",
    "torch.reshape(x, (-1, x.size(2))), torch.transpose(x, -1, 0), torch.permute(x, (2, 0, 1)), torch.flatten(x, 1)",
    "torch.squeeze(torch.unsqueeze(x, -1), -1), torch.flip(x, [-1]), torch.tril(x), torch.triu(x, 1)",
    "torch.chunk(x, 2, dim=-1), torch.repeat_interleave(x, 2, dim=0), torch.unbind(picks, -1)",
    *each("torch.{}([x, y, x]{})", "stack|cat", "|, 1|, dim=-1|, axis=-2"),
    "torch.stack([v[0], v[1]]), torch.stack([x, y], dim=3), torch.concat([x, y], dim=-1)",
    *each("F.pad(image, {}, {!r})", "(1, 2)|(0, 1, 2, 0)|(2, -1, -1, 1)|(1, 1, 0, 0, 0, 2)", ["constant"]),
    *each("F.pad(image, {}, mode={!r})", "(1, 2, 3, 0)|(-1, 2, 1, -2)", "reflect|replicate"),
    *each("F.pad(image, {}, mode='circular')", "(1, 2, 3, 0)|(0, 7, 5, 0)|(2, -1, -2, 1)"),
    "F.pad(x, [0, x.size(1) - 1], value=1.5), F.pad(x, pad=[x.size(1) - x.size(2), x.size(2) - x.size(1)])",
]

INDEXING = [
    *each("x[{}]", "ids|:, ids|..., ids|[1, 0]|:, [-1], :|ids[0, 0]|ids, None|0, :, ids|1:, ids, ::2|[[0], [1]], 1"),
    *each("x[{}]", "ids, ids|:, ids, ids[0]|ids[0], :, ids[1]|ids[:, :1], ids, [0, 1, 3]|[0, 1], [2, 0]|ids.int()"),
    "x[torch.arange(x.size(0)), ids[:, 0]], image[:, ids, ids, 1:], image[ids, None, ids]",
    *each("x.gather({})", "2, picks|-1, picks|dim=1, index=picks|1, picks[:1, :, :1]"),
    "torch.gather(x, 1, picks), torch.gather(input=x, dim=2, index=picks), torch.clamp(input=x, min=0)",
    "x[range(2), ids[:, 0]], image[:, ids[0, 0], :, [0, 1]], image[ids[0, 0], :, ids[0, 1]]",
    "F.pad(x, (0, -x.size(2) % 3)), x[:, : 7 % (x.size(1) + 2)]",
    "x.clone().cpu(), x.size(1) / x, x.size(0) % whole[:1, :1].square().clamp(1)",
]

ARITHMETIC = [
    *each("x {} (x > 0)", "*|+"),
    "(x > 0) * x, (x > 0) * 0.5, mask * whole, half * mask",
    "(1.0 - mask.float()) * -1e9, x / (x == x), mask * x.size(0) * x",
    *each("numbers {} divisors", "//|%"),
    *each("{1} {0} {2}", "//|%", "x * 100|half", "3|-0.75"),
    *each("{1} {0} {2}", "//|%", "whole|whole.int()|small", "3|-4|whole.size(1)"),
    *each("{1} {0} (whole * 2 + 1)", "//|%", "17|-17|whole.flip(0)"),
    *each("{} @ {}", "v|x|square", "v|w|y.transpose(1, 2)"),
    "x.matmul(v), torch.matmul(v, w), torch.matmul(v, v), torch.matmul(x, w)",
    *each("x.masked_fill({}, {})", "mask|x > 0|mask[0] == 0", "0|-1.5|float('-inf')"),
    "whole.masked_fill(mask, whole.size(0)), torch.masked_fill(x, mask, 2)",
    *each("x.clamp({})", "0|-1, 0.5|min=-0.1|max=0.2|min=y|y - 1, y + 1"),
    "whole.clamp(0, whole.size(1) - 1), torch.clamp(x, min=0)",
    "x.square(), x.abs().rsqrt(), torch.square(x), torch.rsqrt(x.abs()), F.silu(x), F.dropout(x, 0.5, training=False)",
    "F.relu(x + 0, inplace=True), F.leaky_relu(x, 0.2), F.leaky_relu(x, negative_slope=2), F.silu(x, False)",
    "F.gelu(x), F.gelu(x, approximate='tanh'), torch.einsum('ij->ji', [w])",
    *each(
        "torch.tensor({}), x",
        "[1, 2]|[[0.5]]|True|[0.5, -2.5], dtype=torch.long|[0.5, 0], dtype=torch.bool|3, dtype=torch.half",
    ),
    "x.max(y), x.min(y), torch.max(x, y), torch.min(x, y)",
    *each(
        "(x * 3).to({})", "torch.float16|torch.int32|torch.long|torch.bool|dtype=torch.int8|whole|whole.dtype|x.device"
    ),
    *each("{}.{}()", "x.abs()|whole|mask", "float|half|int|long|bool"),
    "whole.type_as(x), x.to('cpu', torch.half)",
]

OVER = "|0|-1|dim=1|(0, -1)|dim=[1, 2], keepdim=True|axis=-2, keepdims=True"
REDUCTIONS = [
    *each("x.{}({})", "sum|mean|var|std|amax|amin", OVER),
    *each("mask.{}({})", "any|all|sum", "|0|dim=-1, keepdim=True"),
    *each("x.{}({})", "var|std", "unbiased=False|1, False|-1, True, True|dim=0, correction=0|dim=1, correction=2"),
    *each("x.{}({})", "argmax|argmin", "|1|-1|dim=0, keepdim=True|keepdim=True|axis=-2"),
    *each("x.{}({})", "max|min", "|dim=-1|dim=0, keepdim=True|1, True|-1, keepdim=True"),
    *each("x.{}({})", "prod", "|-1|dim=1, keepdim=True"),
    *each("x.{}({})", "softmax|log_softmax|cumsum", "0|-1|dim=-2"),
    *each("x.topk({})", "1|2, 1|2, dim=0, largest=False|x.size(2)|k=3, sorted=True"),
    *each("torch.{}(x, dim=-1)", "sum|mean|var|std|prod|amax|amin|argmax|argmin|max|min|softmax|log_softmax|cumsum"),
    "torch.any(x > 2), torch.all(x > -2, 1), torch.max(x), torch.topk(x, 2), x.max(dim=1).values, x.topk(2).indices",
    "small.sum(), small.cumsum(1), whole.prod(0), whole.sum(dtype=torch.float32), whole.mean(dtype=torch.float32)",
    "half.std(1), half.mean(0), x[:1].var(0), (x + 1e4).var(), whole.topk(1).values, extremes.max(dim=1), v[0].sum()",
]

CREATION = [
    *each("x[0, 0, 0] + torch.{}({})", "zeros|ones", "3|2, 3|(2, 3)|x.size(1), 2|x.shape|()|2, device=x.device"),
    *each("torch.{}({})", "zeros_like|ones_like", "x|whole|x, dtype=torch.int32"),
    *each(
        "torch.full({})",
        "x.shape, 1.5|(x.size(0),), 7|[2, x.size(1)], True|(2,), x.size(1)|x.shape, 2, dtype=torch.half",
    ),
    "torch.full_like(x, float('-inf')), torch.full_like(whole, 3), torch.ones(x.size(1), x.size(1), dtype=torch.bool)",
    *each("torch.arange({}), x", "5|2, 9, 3|5, 0, -2|0, 1, 0.1|3.0|x.size(1)|1, x.size(2) * 2, 2|x.size(2), 0, -1"),
    "torch.arange(0, x.size(1), dtype=torch.long, device=x.device), torch.arange(x.size(2), dtype=torch.float32)",
]

SIZES = "size=(8, 3)|size=9|scale_factor=2|scale_factor=(0.5, 1.7)|size=(1, image.size(3) * 3)"
FUNCTIONS = [
    *each("torch.einsum({!r}, x, w)", "bnd,de->bne|...d,de|bnd,de->|bnd,de->ebn|bnd, fe -> bfe"),
    *each("torch.einsum({!r}, square)", "ii->i|ii|ij->ji|ij->|...j->j"),
    "torch.einsum('bnd,bmd,d->bnm', x, y, v), torch.einsum('nd,md->nm', [whole, whole]), torch.einsum('i,j', v, v)",
    *each(
        "F.{}_norm({})",
        "rms|layer",
        "steps, (4,)|steps, [4], steps[0, 0]|steps, (4,), eps=0.5|q, (8,), q[0, 0, 0], eps=1e-3",
    ),
    "F.rms_norm(x, (3, 4), y[0]), F.layer_norm(x, (3, 4), y[0], y[1])" + FIXED,
    *each(
        "F.scaled_dot_product_attention({}{})",
        "q, k, -k|q[0], k[0], -k[0]|q[:, 0], k[:, 1], k[:, 2]|q[0, 0], k[0, 0], k[1, 1, :, :2]|q, k[:1], k[:1]|"
        "q, k[:, :1], k[:, 1:2]|q[:, :1], k, k|q[:, None], k[None], k[None]",
        "|, bias|, attn_mask=seen|, is_causal=True|, scale=0.3",
    ),
    *each("F.scaled_dot_product_attention(q, q, -q, {})", "is_causal=True|causal.expand(q.size(0), 1, -1, -1)"),
    *each(
        "F.scaled_dot_product_attention(q, k[:, :2], k[:, 2:], enable_gqa=True{})", "|, is_causal=True|, attn_mask=seen"
    ),
    "F.scaled_dot_product_attention(k, q, q, is_causal=True)",
    "F.scaled_dot_product_attention(q[:, 0], k[:, 0], k[:, 1], padded_memory[:, None])",
    *each("F.interpolate(image, {}, mode={!r})", SIZES, "nearest|nearest-exact"),
    *each("F.interpolate(image, {}, mode={!r}, align_corners={})", SIZES, "bilinear|bicubic", "False|True"),
    *each(
        "F.interpolate(image, {}, mode={!r}, antialias=True)", "size=(2, 3)|scale_factor=(0.7, 2)", "bilinear|bicubic"
    ),
    "F.interpolate(image, (3, 4), mode='bilinear', align_corners=True, antialias=True)",
    *each(
        "F.interpolate(image, scale_factor=1.1, mode={!r}, recompute_scale_factor={})",
        "bilinear|bicubic",
        "True|None",
    ),
    *each(
        "F.interpolate({}, {})",
        "signal|volume",
        "7|scale_factor=2.5|scale_factor=1.05|scale_factor=1.3, recompute_scale_factor=True|scale_factor=1 / 3",
    ),
    "F.interpolate(signal, 4, mode='linear')",
    "F.interpolate(volume, scale_factor=2, mode='trilinear', align_corners=True)",
    *each("F.interpolate({}, 3, mode='area')" + FIXED, "signal|image|volume"),
]

PADDINGS = "padding=0|padding=2|padding='same'|padding='valid'"
MODES = "zeros|reflect|replicate|circular"
ATTENDING = "steps, memory, -memory"
ENCODING = "layer(steps)|layer(steps, causal, padded)|layer(steps, causal, is_causal=True)|layer(steps[:, 0])"
DECODING = (
    "layer(steps, memory)|layer(steps, memory, causal, bias, padded, padded_memory.float() * -9)|"
    "layer(steps, memory, tgt_mask=causal, tgt_is_causal=True)|layer(steps[:, 0], memory[:, 0])"
)
LAYERS = [
    "nn.Linear(4, 3) -> layer(steps), layer(steps[0])",
    "nn.Linear(4, 1, False) -> layer(steps[0, 0])",
    *each("nn.Embedding(5, 3{}) -> layer(ids.abs())", "|, 0|, padding_idx=-1"),
    *each("nn.Conv1d(4, 6, 4, dilation=1, {}, padding_mode={!r}) -> layer(signal), layer(signal[0])", PADDINGS, MODES),
    *each("nn.Conv2d(4, 6, (3, 2), dilation=(1, 3), {}, padding_mode={!r}) -> layer(image)", PADDINGS, MODES),
    "nn.Conv1d(4, 6, (3,), 2, 1, 2, 2, False) -> layer(signal)",
    "nn.Conv2d(4, 6, (3, 2), (2, 1), (3, 0), (1, 2), 2) -> layer(image), layer(image[0])",
    "nn.Conv2d(4, 8, 3, padding=1, groups=4, bias=False) -> layer(image)",
    *each(
        "nn.ConvTranspose1d(4, 6, {}) -> layer(signal), layer(signal[1])",
        "3|4, 2, 1|3, 3, 2, 2, 2|2, 1, 1, 2, 1, False, 3",
    ),
    *each(
        "nn.ConvTranspose2d(4, 6, {}) -> layer(image), layer(image[0])",
        "2, 2|(3, 2), (2, 3), (1, 0), (1, 2), 2, True, 2|3, (1, 2), 1, (1, 3), dilation=(2, 4)",
    ),
    *each("nn.MaxPool1d({}) -> layer(signal - 9), layer(signal[0])", "2|3, 2, 1|2, 3, 1, 2|3, 3, 0, 1, False, True"),
    *each("nn.MaxPool2d({}) -> layer(image - 9), layer(image[0])", "3, 2, 1|2, None, 1, 2, ceil_mode=True"),
    "nn.MaxPool2d(2, 3, 1, ceil_mode=True) -> layer(image - 9)",  # The last window would start in the padding.
    "nn.MaxPool2d(2, None, 1, 3) -> layer(image[:, :, :2]).tanh()",  # A window misses the image.
    *each("nn.AvgPool1d(4, 3, 1, {}, {}) -> layer(signal), layer(signal[0])", "False|True", "False|True"),
    *each("nn.AvgPool2d((2, 4), (2, 3), 1, {}, {}, {}) -> layer(image)", "False|True", "False|True", "None|3"),
    "nn.AvgPool2d(6, ceil_mode=True) -> layer(image), layer(image[0])",
    *each("nn.AdaptiveAvgPool2d({}) -> layer(image), layer(image[0])", "1|(1, None)|(None, None)"),
    *each("nn.AdaptiveAvgPool2d({}) -> layer(image), layer(tiles)" + FIXED, "(9, 3)|(None, 2)"),
    "nn.AdaptiveAvgPool1d(1) -> layer(signal), layer(signal[0])",
    "nn.AdaptiveAvgPool1d(4) -> layer(signal), layer(signal[..., :8])" + FIXED,
    *each(
        "nn.BatchNorm1d(4{}) -> layer(signal), layer(signal[..., 0])", "|, 0.1, 0.9, False|, track_running_stats=False"
    ),
    *each("nn.BatchNorm2d(4{}) -> layer(image)", ", 0.1|, momentum=None, affine=False|, 1e-3, 0.1, True, False"),
    *each(
        "nn.InstanceNorm1d(4, affine={}, track_running_stats={}) -> layer(signal), layer(signal[0])",
        *["False|True"] * 2,
    ),
    *each("nn.InstanceNorm2d(4, 0.1, 0.1, {}, {}) -> layer(image), layer(image[0])", *["False|True"] * 2),
    *each("nn.GroupNorm({}, 4, {}) -> layer(image), layer(signal)", "1|2|4", "0.1|affine=False"),
    "nn.GroupNorm(2, 8) -> layer(tiles[..., 0, 0])",
    "nn.LayerNorm([5, 7], 1e-12, bias=False) -> layer(image)" + FIXED,
    "nn.LayerNorm(3) -> layer(extremes)",
    "nn.RMSNorm([5, 7], 0.5) -> layer(image)" + FIXED,
    "nn.RMSNorm(4) -> layer(steps * 1e-4)",  # The default `eps` matters here.
    "nn.RMSNorm(3, elementwise_affine=False) -> layer(extremes)",
    "nn.RMSNorm(4, elementwise_affine=False) -> layer((steps * 500).half())",  # Its squares overflow float16.
    *each(
        "nn.Upsample({}) -> layer(image)",
        "scale_factor=2|(3, 9)|None, 2, 'bilinear', True|scale_factor=1.5, mode='bicubic'",
    ),
    "nn.PixelShuffle(2) -> layer(tiles), layer(tiles[0]), layer(tiles[None])",
    "nn.PixelUnshuffle(2) -> layer(tiles), layer(tiles[0])",
    "nn.PReLU() -> layer(image), layer(v), layer(v[0])",
    "nn.PReLU(4, 0.1) -> layer(image), layer(signal), layer(steps[0])",
    *each("nn.{}({}) -> layer(extremes + 0)", "ReLU|ReLU6|SiLU|Hardswish|Hardsigmoid|ELU|Dropout", "|inplace=True"),
    *each("nn.{} -> layer(extremes)", "Sigmoid()|Tanh()|LeakyReLU(-2)|GELU('tanh')|Softmax(-1)|Identity(3, a=1)"),
    *each(
        "nn.{} -> layer(image + 0)", "GELU()|LeakyReLU(0.2, True)|ELU(0.5)|LogSoftmax(1)|Dropout2d(0.2)|Flatten(-3, -2)"
    ),
    "nn.LSTM(4, 5, bias=False) -> layer(steps), layer(steps[:, 0])",
    *each(
        "nn.LSTM(4, 5, 2, True, False, 0.5, True) -> layer({})", "steps, (state, -state)|steps[:, 0], [state[:, 0]] * 2"
    ),
    "nn.GRU(4, 5, 3, dropout=0.1) -> layer(steps * 100)",
    *each(
        "nn.GRU(4, 5, 2, False, True, bidirectional=True) -> layer({})",
        "steps.transpose(0, 1), state|steps[0], state[:, 0]",
    ),
    *each(
        "nn.MultiheadAttention(4, 2, {}) -> {}",
        "0.1|bias=False|add_bias_kv=True|add_zero_attn=True|0, True, True, True",
        f"layer({ATTENDING})|layer({ATTENDING}, padded_memory, attn_mask=seen & ~seen[:1], average_attn_weights=False)|"
        f"layer({ATTENDING}, need_weights=False, attn_mask=bias)|"
        "layer(steps, steps, steps, attn_mask=causal, is_causal=True)|"
        "layer(steps[:, 0], memory[:, 0], memory[:, 1], padded_memory[0])",
    ),
    "nn.MultiheadAttention(4, 2, kdim=3, vdim=1) -> layer(steps, memory[..., :3], memory[..., :1])",
    "nn.MultiheadAttention(4, 2, batch_first=True) -> layer(steps, -steps, steps * 2), layer(*[steps[0]] * 3)",
    *each("nn.TransformerEncoderLayer(4, 2, 8, {}) -> {}", "0.1|0, 'gelu', 1e-3, False, True, False", ENCODING),
    *each("nn.TransformerDecoderLayer(4, 2, 8, {}) -> {}", "0.1|activation=F.silu, norm_first=True", DECODING),
    *each("nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2, nn.LayerNorm(4)) -> {}", ENCODING),
    *each("nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 1, 8), 2) -> {}", DECODING),
    "nn.TransformerEncoderLayer(4, 2, 8, batch_first=True) -> layer(steps.transpose(0, 1), None, padded)",
    "nn.Transformer(4, 2, 1, 2, 8) -> layer(memory, steps, None, layer.generate_square_subsequent_mask(steps.size(0)))",
    "nn.Sequential(nn.Linear(4, 3), nn.Softmax(1), nn.Flatten()) -> layer(steps), layer[:2](steps), layer[0](steps)",
    "nn.Sequential(OrderedDict(a=nn.Linear(4, 3), b=nn.ReLU())).append(nn.PReLU()) -> layer(steps), layer.a(steps)",
    "nn.ModuleList(nn.Linear(4, n) for n in (1, 2)).append(nn.PReLU()) -> [f(steps) for f in (*layer, *layer[1:])]",
    "nn.Sequential(nn.Tanh()).insert(0, nn.Linear(4, 2)).extend([nn.Linear(2, 1)]) -> layer(steps), layer[1](v)",
    "nn.ModuleDict(dict(a=nn.Linear(4, 1), b=nn.PReLU())) -> layer.a(steps), [layer[name](steps) for name in layer]",
]

CASES = [*SHAPES, *INDEXING, *ARITHMETIC, *REDUCTIONS, *CREATION, *FUNCTIONS, *LAYERS]
