"""The stock models and the blocks that gemm_models.py times, with random weights. They know nothing of rooftune."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from stock_model import language_model
from torch import nn
from torch.nn import functional


@dataclass
class Workload:
    model: nn.Module
    draw: Callable[[], dict]  # a batch
    run: Callable[[Callable, dict], tuple]  # from the model and a batch to the loss, if any, and the output
    autocasts: bool = False  # Its weights are f32.
    learning_rate: float = 1e-4


@dataclass
class Sizes:
    """Divides every size, so that a workload can be tried on a CPU."""

    divisor: int

    def __call__(self, size):
        return max(size // self.divisor, 1)


def _text(model, batch, length, *, trains, autocasts=False, **options):
    def draw():
        ids = torch.randint(model.config.vocab_size, (batch, length))
        return {"input_ids": ids} | ({"labels": ids} if trains else {})

    def run(model, inputs):
        result = model(**inputs, **options)
        return result.loss, result.logits

    return Workload(model, draw, run, autocasts)


def _layer_sizes(size, layers, hidden, inner):
    return {"num_hidden_layers": max(size(layers), 2), "hidden_size": size(hidden), "intermediate_size": size(inner)}


def _decoder(kind, size, trains, layers, hidden, inner, heads, vocabulary, **others):
    sizes = _layer_sizes(size, layers, hidden, inner)
    sizes |= {"num_attention_heads": heads[0], "num_key_value_heads": heads[1], "vocab_size": size(vocabulary)}
    model = language_model(kind, **sizes, **others)
    # A prefill needs the logits of the last token only.
    return _text(
        model, 4, size(1024 if trains else 2048), trains=trains, use_cache=False, logits_to_keep=int(not trains)
    )


def wide_decoder(size, *, trains):
    return _decoder("llama", size, trains, 4, 4096, 14336, (32, 8), 32000)


def narrow_decoder(size, *, trains):
    return _decoder("qwen2", size, trains, 12, 896, 4864, (14, 2), 151936, tie_word_embeddings=True)


def experts(size, *, trains):
    layer = {"moe_intermediate_size": size(768), "num_experts": max(size(64), 8), "num_experts_per_tok": 4}
    workload = _decoder("qwen3_moe", size, trains, 4, 2048, 6144, (16, 4), 32000, **layer)
    workload.model.set_experts_implementation("grouped_mm")
    return workload


def gpt2(size, *, trains):
    model = language_model("gpt2", num_hidden_layers=max(size(6), 2), attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    batch = size(8 if trains else 32)
    workload = _text(model, batch, size(1024), trains=trains, use_cache=False, logits_to_keep=int(not trains))
    workload.learning_rate = 2e-5  # At 1e-4, one bit changed in one weight moves PyTorch's own curve by a tenth.
    return workload


def phi3(size, *, trains):
    return _decoder("phi3", size, trains, 4, 3072, 8192, (24, 8), 32064, pad_token_id=0)


def gemma(size, *, trains):
    return _decoder("gemma", size, trains, 4, 1152, 6912, (4, 1), 65536)


def mixtral(size, *, trains):
    workload = _decoder("mixtral", size, trains, 3, 1024, 3584, (8, 2), 32000, num_local_experts=8)
    workload.model.set_experts_implementation("grouped_mm")
    return workload


def _short(kind, tokens, layers, hidden, inner, heads, **others):
    """A decoder with so few tokens that the host limits its eager step."""

    def build(size, *, trains):
        sizes = _layer_sizes(size, layers, hidden, inner)
        sizes |= {"ffn_dim": size(inner), "word_embed_proj_dim": size(hidden)} if kind == "opt" else {}
        model = language_model(kind, num_attention_heads=heads, **sizes, **others)
        return _text(model, tokens[0], size(tokens[1]), trains=trains, use_cache=False, logits_to_keep=int(not trains))

    return build


def _encoder_sizes(size):
    sizes = _layer_sizes(size, 12, 768, 3072)
    return sizes | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}  # Both sides must be comparable.


def encoder(size, *, trains):
    dtype = torch.float32 if trains else torch.bfloat16
    model = language_model("bert", dtype, vocab_size=size(30522), **_encoder_sizes(size))
    workload = _text(model, max(size(32), 2), size(512), trains=trains, autocasts=trains)
    workload.learning_rate = 2e-5  # At 1e-4, two runs of PyTorch alone part by a tenth of the loss's range.
    return workload


def vision(size, *, trains):
    import transformers

    dtype = torch.float32 if trains else torch.bfloat16
    config = transformers.ViTConfig(num_labels=1000, **_encoder_sizes(size))
    model = transformers.AutoModelForImageClassification.from_config(config, dtype=dtype)

    def draw():
        labels = {"labels": torch.randint(1000, (size(128),))} if trains else {}
        return {"pixel_values": torch.randn(size(128), 3, 224, 224, dtype=dtype)} | labels

    def run(model, inputs):
        result = model(**inputs)
        return result.loss, result.logits

    return Workload(model, draw, run, autocasts=trains)


class GatedMlp(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate, self.up = nn.Linear(width, inner, bias=False), nn.Linear(width, inner, bias=False)
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class GeluMlp(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)

    def forward(self, x):
        return self.down(functional.gelu(self.up(x)))


class Projection(nn.Module):
    """The end of attention: its projection, the residual, and the next layer's norm."""

    def __init__(self, width):
        super().__init__()
        self.out, self.norm = nn.Linear(width, width, bias=False), nn.RMSNorm(width, eps=1e-6)

    def forward(self, x, residual):
        total = residual + self.out(x)
        return self.norm(total), total


class Head(nn.Module):
    def __init__(self, width, vocabulary):
        super().__init__()
        self.out = nn.Linear(width, vocabulary, bias=False)

    def forward(self, x, labels):
        return functional.cross_entropy(self.out(x).float(), labels)


def _block(module, rows, width, names=("x",), vocabulary=0):
    """Its inputs need gradients, as inside a model."""

    def draw():
        inputs = {name: torch.randn(rows, width, dtype=torch.bfloat16, requires_grad=True) for name in names}
        return inputs | ({"labels": torch.randint(vocabulary, (rows,))} if vocabulary else {})

    def run(model, inputs):
        result = model(**inputs)
        return (result, None) if vocabulary else (None, result)

    return Workload(module.bfloat16(), draw, run)


SUITE = {each.__name__: each for each in (wide_decoder, narrow_decoder, encoder, vision, experts)}
MODELS = SUITE | {each.__name__: each for each in (gpt2, phi3, gemma, mixtral)}  # These run only when they are named.
MODELS |= {
    "phi3_1_token": _short("phi3", (1, 1), 12, 3072, 8192, 32, pad_token_id=0),
    "qwen3_8_tokens": _short("qwen3", (8, 1), 12, 2048, 6144, 16, num_key_value_heads=8),
    "mistral_8_tokens": _short("mistral", (8, 1), 8, 4096, 14336, 32, num_key_value_heads=8),
    "gemma2_32_tokens": _short("gemma2", (32, 1), 10, 2304, 9216, 8, num_key_value_heads=4, vocab_size=65536),
    "neox": _short("gpt_neox", (4, 1024), 12, 1024, 4096, 16, vocab_size=50304),
    "stablelm": _short("stablelm", (1, 2048), 12, 2048, 5632, 32, num_key_value_heads=32),
    "opt": _short("opt", (4, 1024), 12, 1024, 4096, 16, dropout=0.0),
    "granite": _short("granite", (2, 1024), 8, 2048, 8192, 32, num_key_value_heads=8),
    "starcoder2": _short("starcoder2", (2, 1024), 12, 1536, 6144, 12),
}
BLOCKS = {
    "gated_wide": lambda size, **_: _block(GatedMlp(size(4096), size(14336)), size(4096), size(4096)),
    "gated_narrow": lambda size, **_: _block(GatedMlp(size(896), size(4864)), size(16384), size(896)),
    "gelu_wide": lambda size, **_: _block(GeluMlp(size(2048), size(8192)), size(8192), size(2048)),
    "gelu_narrow": lambda size, **_: _block(GeluMlp(size(768), size(3072)), size(16384), size(768)),
    "projection_wide": lambda size, **_: _block(Projection(size(4096)), size(8192), size(4096), ("x", "residual")),
    "projection_narrow": lambda size, **_: _block(Projection(size(1024)), size(16384), size(1024), ("x", "residual")),
    "head_wide": lambda size, **_: _block(
        Head(size(4096), size(32000)), size(4096), size(4096), vocabulary=size(32000)
    ),
    "head_narrow": lambda size, **_: _block(
        Head(size(896), size(151936)), size(4096), size(896), vocabulary=size(151936)
    ),
}
