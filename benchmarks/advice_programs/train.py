"""A training loop with planted faults. Each line of input is a request in JSON, and gets one line in reply.

A request names a model, its sizes, the faults that were planted, and variants, each with the faults that are left. The
variants take turns, and the reply has each one's milliseconds for a step in each round. With "pause", the loop replies
once more when it is warm, and waits for a further line before its timed steps.
"""

import json
import os
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from models import MODELS
from torch.utils.data import DataLoader, Dataset, get_worker_info

DEVICE = "cuda"
WARM_STEPS = 4


def compute(milliseconds):
    until = time.perf_counter() + milliseconds / 1000
    while time.perf_counter() < until:
        pass


class Batches(Dataset):
    def __init__(self, batch, milliseconds):
        self.batch, self.milliseconds = batch, milliseconds

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        compute(self.milliseconds)
        return self.batch.clone() if get_worker_info() else self.batch  # A worker gives its memory away.


def batches(example, planted, faults):
    """The mended loader has more workers, and sends images as uint8. Without such faults, a batch stays on the GPU."""
    if milliseconds := planted.get("loader") or planted.get("inline-loader"):
        workers = 2 if "loader" in faults else 0 if "inline-loader" in faults else 8
        sent = example.abs().byte() if workers == 8 and example.is_floating_point() else example
        return DataLoader(Batches(sent, milliseconds), None, num_workers=workers, pin_memory=True)
    if "pageable" not in planted:
        return [example.to(DEVICE)] * 10_000
    return [example if "pageable" in faults else example.pin_memory()] * 10_000


class Trainer:
    def __init__(self, model, sizes, planted, faults):
        self.planted, self.faults, self.steps = planted, faults, 0
        torch.set_float32_matmul_precision("high" if "tf32" in planted else "highest")
        with torch.device(DEVICE):
            self.model = MODELS[model](faults, *sizes)
        options = {"fused": "optimizer" not in faults or None, "capturable": "launches" in planted.keys() - faults}
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-5, **options)
        example = self.model.example()
        self.batches = iter(batches(example, planted, faults))
        self.graph = self.capture(example.to(DEVICE)) if options["capturable"] else None

    def capture(self, batch):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.update(batch)
        torch.cuda.current_stream().wait_stream(stream)
        self.optimizer.zero_grad()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self.batch, self.loss = batch, self.update(batch)
        return graph

    def update(self, batch):
        self.optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=not self.faults & {"fp32", "tf32"}):
            loss = self.model(batch)
        loss.backward()
        if "syncs" in self.faults:
            self.norms = [parameter.grad.norm().item() for parameter in self.model.parameters()]
        elif "syncs" in self.planted:
            self.norms = [parameter.grad.norm() for parameter in self.model.parameters()]
        self.optimizer.step()
        return loss.detach()

    def step(self):
        batch = next(self.batches)
        batch = batch.to(DEVICE, non_blocking="pageable" not in self.faults)
        batch = batch.float() if batch.dtype == torch.uint8 else batch
        if self.graph:
            self.batch.copy_(batch)
            self.graph.replay()
        else:
            self.loss = self.update(batch)
        self.steps += 1
        if "logging" in self.faults or ("logging" in self.planted and self.steps % 10 == 0):
            self.logged = self.loss.item()
        if "host" in self.faults:
            compute(self.planted["host"])

    def milliseconds(self, steps):
        self.steps = 0  # So the last step logs, and the turn's end adds no wait of its own.
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start) / steps


@contextmanager
def on_one_core():
    """For the threads that launch. Wherever the scheduler puts them, equal processes differ in speed by up to half."""
    cores, threads = os.sched_getaffinity(0), [os.getpid()]
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # The thread may have ended.
            threads += [int(task.name)] * (task / "comm").read_text().startswith("pt_autograd")
    for thread in threads:
        os.sched_setaffinity(thread, [max(cores)])
    yield
    for thread in threads:
        os.sched_setaffinity(thread, cores)


def serve(request):
    trainers = [Trainer(request["model"], request["sizes"], request["planted"], {*own}) for own in request["variants"]]
    for trainer in trainers:
        trainer.milliseconds(WARM_STEPS)
    if request.get("pause"):
        torch.cuda.empty_cache()
        print("warm", flush=True)
        sys.stdin.readline()
    times = {trainer: [] for trainer in trainers}
    with on_one_core():
        for round in range(request["rounds"]):
            for trainer in trainers[:: -1 if round % 2 else 1]:
                # These steps use up the batches that were prefetched in the meantime.
                trainer.milliseconds(14 if "loader" in trainer.faults else 2)
                times[trainer].append(trainer.milliseconds(request["steps"]))
    return list(times.values())


if __name__ == "__main__":
    torch.set_num_threads(4)
    while line := sys.stdin.readline():
        times = serve(json.loads(line))
        torch.cuda.empty_cache()
        print(json.dumps(times), flush=True)
