"""Plays a host and a GPU that run a loop, and writes PyTorch's trace of it. Times are microseconds.

It shares no code with the advice's replay, so playing the mended loop tells what a forecast should have said.
"""

from kineto_traces import span, write

from rooftune.analysis.advice import advise
from rooftune.analysis.program import Program
from rooftune.analysis.timeline.load import load
from rooftune.formats import read

GEMM = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "computeMinor": 0, "numSms": 132, "warpSize": 32}
QUEUE = 1024
TRANSFERS = {"Memcpy": ("cudaMemcpyAsync", "gpu_memcpy"), "Memset": ("cudaMemsetAsync", "gpu_memset")}


class Machine:
    def __init__(self, start=1000):
        self.events, self.now, self.thread, self.free, self.ends, self.batches = [], start, 1, {}, [], []
        self.pinned = 0

    def host(self, us):
        self.now += us

    def call(self, name, until):
        arguments = {"tid": self.thread, "correlation": len(self.events) + 1}
        self.events.append(span("cuda_runtime", name, self.now, until - self.now, **arguments))
        self.now = until

    def launch(self, name, us, *, dispatch=10, stream=7, blocks=False, **arguments):
        self.now += dispatch
        call, category = TRANSFERS.get(name.split()[0], ("cudaLaunchKernel", "kernel"))
        queued = max(self.now, self.ends[-QUEUE] if len(self.ends) >= QUEUE else 0)
        start = max(queued + 6, self.free.get(stream, 0) + (20 if blocks else 1))  # Pageable memory is staged first.
        self.free[stream] = start + us
        self.ends.append(start + us)
        self.call(call, start + us + 2 if blocks else queued + 4)
        place = {"pid": 0, "tid": stream, "device": 0, "stream": stream, "correlation": len(self.events)}
        self.events.append(span(category, name, start, us, **place, **arguments))

    def gemms(self, count, us, **options):
        for _ in range(count):
            self.launch(GEMM, us, **options)

    def sync(self, name="cudaStreamSynchronize", stream=7):
        self.now += 1
        awaited = self.free.values() if stream is None else [self.free.get(stream, 0)]
        self.call(name, max(self.now, *awaited) + 3)

    def item(self):
        self.launch("Memcpy DtoH (Device -> Pinned)", 2, bytes=4)
        self.sync()

    def join(self, stream, other):
        self.call("cudaStreamWaitEvent", self.now + 1)
        self.free[stream] = max(self.free.get(stream, 0), self.free.get(other, 0))

    def marked(self, name, action, category="user_annotation"):
        start = self.now
        action()
        self.events.append(span(category, name, start, self.now - start, tid=self.thread))

    def next_batch(self, us, workers, pin_us=0):
        """Each worker takes `us` for a batch, and has up to two of them asked for. One thread then pins each."""
        if not workers:
            return self.marked("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", lambda: self.host(us))
        while len(self.batches) <= 2 * workers + (taken := sum(each[1] for each in self.batches)):
            start = max(self.now, self.batches[-workers][0] if len(self.batches) >= workers else 0)
            worker = 100 + len(self.batches) % workers
            self.events.append(span("user_annotation", "DataLoader.fetch", start, us, pid=worker, tid=worker))
            self.batches.append([start + us, False])
        self.batches[taken][1] = True
        self.pinned = max(self.pinned, self.batches[taken][0]) + pin_us
        wait = max(self.pinned - self.now, 0) + 20
        return self.marked("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", lambda: self.host(wait))

    def loop(self, step, count):
        """Returns the mean time of the later steps."""
        finished = []
        for number in range(count):
            self.marked(f"ProfilerStep#{number}", lambda: (self.host(1), step(self), self.host(1)))
            finished.append(max(self.now, *self.free.values()))
        return (finished[-1] - finished[count // 2 - 1]) / (count - count // 2)

    def outlook(self, folder):
        return outlook_of(write(folder / "trace.json", self.events, deviceProperties=[H100]))


def outlook_of(path):
    return advise(Program(load(read(path))))
