"""Trains the model of blocks.py under torch.compile, and prints what test_fusion_gpu.py checks, as JSON.

python train.py STEPS default|reduce-overhead fixed|varying
"""

import json
import sys

import torch
from fusion import blocks

import rooftune.torch

DEVICE, WORDS = "cuda", 8192


def main(steps, mode, sizes):
    torch.manual_seed(0)
    model = blocks.Model(512, 1408, WORDS).to(DEVICE, torch.bfloat16)
    compiled = torch.compile(model, mode=mode, dynamic=sizes == "varying")
    batches = [
        torch.randint(WORDS, (8, length), device=DEVICE) for length in (500, 250, 777)[: 3 if sizes == "varying" else 1]
    ]
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-4), []
    for step in range(int(steps)):
        if step == 6:  # By now, compiling and autotuning are done.
            torch.cuda.reset_peak_memory_stats()
        torch.compiler.cudagraph_mark_step_begin()
        loss = compiled(batches[step % len(batches)])[1]
        losses.append(loss.item())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    peak = torch.cuda.max_memory_allocated()
    fused = [each for each in rooftune.torch.report() if each.operator == "fused"]
    counts = {name: sum(getattr(each, name) for each in fused) for name in ("served", "passed")}
    # This call keeps the logits, which the loop drops. PyTorch refuses to replay a CUDA graph after such a change.
    errors = blocks.errors(blocks.results(compiled, batches[0]), model, batches[0]) if mode == "default" else None
    print(json.dumps({"losses": losses, "peak": peak, "errors": errors, **counts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
