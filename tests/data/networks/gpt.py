"""A small GPT, written as it would be for PyTorch."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def __init__(self, width, heads, context, fused):
        super().__init__()
        self.heads, self.fused = heads, fused
        self.qkv, self.out, self.drop = nn.Linear(width, 3 * width), nn.Linear(width, width), nn.Dropout(0.1)
        self.register_buffer("visible", torch.tril(torch.ones(context, context)).view(1, 1, context, context))

    def forward(self, x):
        batch, length, width = x.size()
        q, k, v = (t.view(batch, length, self.heads, -1).transpose(1, 2) for t in self.qkv(x).chunk(3, dim=-1))
        if self.fused:
            y = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 if self.training else 0, is_causal=True)
        else:
            scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
            scores = scores.masked_fill(self.visible[:, :, :length, :length] == 0, float("-inf"))
            y = self.drop(F.softmax(scores, dim=-1)) @ v
        return self.out(y.transpose(1, 2).contiguous().view(batch, length, width))


class Block(nn.Module):
    def __init__(self, width, heads, context, fused):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention, self.gain = Attention(width, heads, context, fused), nn.Parameter(torch.ones(width))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.gain * self.mlp(self.norm2(x))


class Network(nn.Module):
    def __init__(self, vocabulary=50, width=32, heads=4, context=16, depth=2):
        super().__init__()
        self.context = context
        blocks = nn.ModuleList([Block(width, heads, context, fused=index % 2 == 1) for index in range(depth)])
        tokens, places = nn.Embedding(vocabulary, width, padding_idx=0), nn.Embedding(context, width)
        self.body = nn.ModuleDict({"tokens": tokens, "places": places, "blocks": blocks, "norm": nn.LayerNorm(width)})
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.body.tokens.weight

    def forward(self, ids):
        x = self.body.tokens(ids) + self.body.places(torch.arange(ids.size(1), device=ids.device))
        for block in self.body.blocks:
            x = block(x)
        return self.head(self.body.norm(x))

    def generate(self, ids, count):
        for _ in range(count):
            logits = self(ids[:, -self.context :])[:, -1, :]
            best, _ = torch.topk(logits, min(5, logits.size(-1)))
            logits = logits.masked_fill(logits < best[:, [-1]], -float("inf"))
            ids = torch.cat((ids, F.log_softmax(logits, dim=-1).argmax(dim=-1, keepdim=True)), dim=1)
        return ids
