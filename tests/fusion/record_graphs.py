"""Writes graphs/, the graphs of small stock models as Inductor prints them. It needs PyTorch and transformers.

PYTHONPATH=tests python tests/fusion/record_graphs.py
"""

import gzip
import sys
from pathlib import Path

import torch
import transformers
from fusion.on_cpu import passes_of_a_gpu, without_code_generation

from rooftune.torch.compiler.fusion_pass import printed

SIZES = {"hidden_size": 64, "intermediate_size": 160, "num_attention_heads": 4, "num_hidden_layers": 2}
DECODER = SIZES | {"vocab_size": 512, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
EXPERTS = DECODER | {"moe_intermediate_size": 48, "num_experts": 8, "num_experts_per_tok": 2}
MODELS = {  # the model, its class and sizes, how it runs, and whether its sizes vary
    "llama_training": ("llama", "CausalLM", DECODER, "training", False),
    "qwen3_varying": ("qwen3", "CausalLM", DECODER, "inference", True),
    "qwen3_moe": ("qwen3_moe", "CausalLM", EXPERTS, "inference", False),
    "phi3": ("phi3", "CausalLM", DECODER, "inference", False),
    "bert_autocast": ("bert", "MaskedLM", SIZES | {"vocab_size": 512}, "autocast", False),
    "vit": ("vit", "ImageClassification", SIZES | {"image_size": 32, "patch_size": 8}, "inference", False),
}


def graphs_of(kind, head, sizes, mode, is_dynamic):
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    dtype = torch.float32 if mode == "autocast" else torch.bfloat16
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config, dtype=dtype).train(mode != "inference")
    if "num_experts" in sizes:
        model.set_experts_implementation("grouped_mm")
    given = torch.randn(3, 3, 32, 32, dtype=dtype) if kind == "vit" else torch.randint(512, (3, 40))
    graphs = []
    compiled = torch.compile(model, backend=without_code_generation(graphs), dynamic=is_dynamic)
    with passes_of_a_gpu(), torch.set_grad_enabled(mode != "inference"):
        with torch.autocast("cpu", enabled=mode == "autocast"):
            loss = compiled(given, labels=None if mode == "inference" else given).loss
        if loss is not None:
            loss.backward()
    return graphs


def main(names):
    for name in names:
        torch._dynamo.reset()
        for module, part in zip(graphs_of(*MODELS[name]), ("", "_backward"), strict=False):
            lines = [line for line in printed(module).split("\n") if line.strip()[:1] not in ("", "#")]
            text = "\n".join(lines).replace(']cpu"', ']cuda:0"')
            Path(__file__).with_name("graphs").joinpath(f"{name}{part}.txt.gz").write_bytes(
                gzip.compress(text.encode(), mtime=0)
            )


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
