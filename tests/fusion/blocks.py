"""Small language models with each kind of block that has a fusion or a table, and their errors against FP32."""

import copy

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def __init__(self, width=32, hidden=80, words=128):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        self.gate, self.up = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)
        self.first, self.second = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norms = nn.ModuleList([nn.RMSNorm(width), nn.LayerNorm(width), nn.RMSNorm(width)])

    def forward(self, tokens):
        x = self.embedding(tokens)
        normed = self.norms[0](x)
        x = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        x = x + self.second(functional.gelu(self.first(self.norms[1](x))))
        logits = self.head(self.norms[2](x))
        return logits.detach(), functional.cross_entropy(logits.float().flatten(0, 1), tokens.roll(1, 1).flatten())


class Rotary(nn.Module):
    """Layers of attention with rotary positions, and with the MLPs at which memory peaks."""

    def __init__(self, width=32, words=128, heads=4, layers=2):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        sizes = {"q": (width, width), "k": (width, width), "up": (width, 8 * width), "down": (8 * width, width)}
        self.layers = nn.ModuleList(
            nn.ModuleDict({name: nn.Linear(*each, bias=False) for name, each in sizes.items()}) for _ in range(layers)
        )
        self.heads = heads

    def forward(self, tokens):
        x = self.embedding(tokens)
        half = x.shape[-1] // self.heads // 2
        positions, steps = (torch.arange(size, device=x.device) for size in (x.shape[1], half))
        angles = (positions[:, None] * 100.0 ** (-steps / half)).repeat(1, 2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for layer in self.layers:
            q, k = (layer[name](x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for name in "qk")
            q, k = (each * cos + torch.cat((-each[..., half:], each[..., :half]), -1) * sin for each in (q, k))
            x = x + functional.scaled_dot_product_attention(q, k, k).transpose(1, 2).flatten(2)
            x = x + layer["down"](layer["up"](x).relu())
        logits = self.head(x)
        return logits.detach(), functional.cross_entropy(logits.float().flatten(0, 1), tokens.roll(1, 1).flatten())


def results(model, tokens, *, autocast=False):
    """The logits, the loss and each gradient."""
    with torch.autocast(tokens.device.type, torch.bfloat16, enabled=autocast):
        logits, loss = model(tokens)
    return [each.float() for each in (logits, loss.detach(), *torch.autograd.grad(loss, list(model.parameters())))]


def errors(found, model, tokens):
    exact = results(copy.deepcopy(model).float(), tokens)
    return [float((one - other).norm() / other.norm()) for one, other in zip(found, exact, strict=True)]


def assert_as_accurate(ours, theirs):
    """Two roundings of one small tensor differ by chance, so only all errors together are held to a close bound."""
    assert sum(ours) < 1.05 * sum(theirs), (ours, theirs)
    assert all(mine < 1.5 * other + 1e-3 for mine, other in zip(ours, theirs, strict=True)), (ours, theirs)
