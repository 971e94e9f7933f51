"""A kernel under triton.autotune, and a compiled function that Inductor autotunes. Each is launched three times."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 1024)], key=[])
@triton.jit
def fill(values, BLOCK: tl.constexpr):
    tl.store(values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


values = torch.empty(1 << 22, device="cuda")
compiled = torch.compile(lambda x: x.sin() + 1)
for _ in range(3):
    fill[lambda meta: (len(values) // meta["BLOCK"],)](values)
    compiled(values)
torch.cuda.synchronize()
