"""One side of a comparison by gemm_models.py. It knows nothing of rooftune.

    python gemm_model_side.py WORKLOAD training|inference eager|compiled DEVICE DIVISOR [--answer]

It runs a few steps, which is what gets traced. With --answer, each line of its input names a method of Side and a
number, and it answers with a line of JSON.
"""

import copy
import json
import os
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
from gemm_workloads import BLOCKS, MODELS, Sizes

BATCHES = 8  # that training goes round, so that the loss falls although they are random
TRACED_STEPS = 8


class Side:
    def __init__(self, name, task, mode, device, divisor):
        self.trains, self.device = task == "training", torch.device(device)
        torch.manual_seed(0)
        with self.device:
            self.workload = (MODELS | BLOCKS)[name](Sizes(int(divisor)), trains=self.trains)
            self.batches = [self.workload.draw() for _ in range(BATCHES)]
        model = self.workload.model.train(self.trains)
        self.model = torch.compile(model) if mode == "compiled" else model
        has_optimizer = self.trains and name in MODELS
        rate = self.workload.learning_rate
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True) if has_optimizer else None
        self.steps = 0

    def differentiate(self, model, batch, *, autocasts):
        """The loss, the outputs, and the tensors that have gradients now. With no loss, the input is the gradient."""
        with torch.set_grad_enabled(self.trains), torch.autocast(self.device.type, torch.bfloat16, enabled=autocasts):
            loss, output = self.workload.run(model, batch)
        outputs = [] if output is None else list(output) if isinstance(output, tuple) else [output]
        if self.trains and loss is None:
            torch.autograd.backward(outputs, [batch["x"].detach()] * len(outputs))
        elif self.trains:
            loss.backward()
        return loss, outputs, [*model.parameters(), *(each for each in batch.values() if each.requires_grad)]

    def step(self):
        batch = self.batches[self.steps % BATCHES]
        loss, _, leaves = self.differentiate(self.model, batch, autocasts=self.workload.autocasts)
        if self.optimizer:
            self.optimizer.step()
        for leaf in leaves:
            leaf.grad = None
        self.steps += 1
        return None if loss is None else loss.detach()

    def warm_up(self, _):
        """Compiles the model, and leaves its weights as they are."""
        for leaf in self.differentiate(self.model, self.batches[0], autocasts=self.workload.autocasts)[2]:
            leaf.grad = None

    def errors(self, _):
        """Relative to the same weights in FP32. One batch's errors vary by chance, so this is the mean of all."""
        model = copy.deepcopy(self.workload.model).float()
        if getattr(getattr(model, "config", None), "num_experts", 0):
            model.set_experts_implementation("eager")  # The grouped GEMM takes only 16-bit types.
        found = [self.errors_of(batch, model) for batch in self.batches]
        return {name: statistics.fmean(each[name] for each in found) for name in found[0]}

    def errors_of(self, batch, model):
        """That of the outputs, and the median of the gradients'."""
        wide = {
            name: each.detach().float().requires_grad_(each.requires_grad) if each.is_floating_point() else each
            for name, each in batch.items()
        }
        _, true_outputs, true_leaves = self.differentiate(model, wide, autocasts=False)
        _, outputs, leaves = self.differentiate(self.model, batch, autocasts=self.workload.autocasts)
        gradients = [(own.grad, true.grad) for own, true in zip(leaves, true_leaves, strict=True)]
        for leaf in (*leaves, *true_leaves):
            leaf.grad = None
        pairs = {"outputs": zip(outputs, true_outputs, strict=True), "gradients": gradients}
        found = {
            name: [((own - true).norm() / true.norm()).item() for own, true in each if true is not None and true.any()]
            for name, each in pairs.items()
        }
        return {name: statistics.median(values) for name, values in found.items() if values}

    def losses(self, steps):
        return [loss.item() for loss in [self.step() for _ in range(steps)]]

    def peak_bytes(self, steps):
        if self.device.type != "cuda":
            return None
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        self.seconds(steps)
        return torch.cuda.max_memory_allocated()

    def keep_to_core(self, core):
        """Moves the threads that launch, which are this one and autograd's."""
        for thread in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # The thread may have ended.
                if int(thread.name) == os.getpid() or (thread / "comm").read_text().startswith("pt_autograd"):
                    os.sched_setaffinity(int(thread.name), {core})

    def seconds(self, steps):
        """Of one step. The first is left out, since it follows a pause."""
        wait = torch.get_device_module(self.device).synchronize
        self.step()
        wait()
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        wait()
        return (time.perf_counter() - start) / steps

    def host_seconds(self, steps):
        """To launch one step on an idle GPU. They include any wait that the step makes itself."""
        times = []
        for _ in range(steps + 1):
            start = time.perf_counter()
            self.step()
            times.append(time.perf_counter() - start)
            torch.get_device_module(self.device).synchronize()
        return statistics.median(times[1:])


def main():
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # Libraries print too.
        side = Side(*sys.argv[1:6])
        if sys.argv[6:] != ["--answer"]:
            side.seconds(TRACED_STEPS)
            return
        for line in sys.stdin:
            method, number = line.split()
            answer = getattr(side, method)(int(number))
            if not method.endswith("seconds"):
                torch.cuda.empty_cache()  # Other cases may be waiting for their turn.
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
