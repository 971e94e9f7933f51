"""The advice, in sentences."""

from rooftune.analysis.advice import Advice, AdviceId, Cause, Outlook
from rooftune.analysis.advice.model import Change
from rooftune.names import shorten
from rooftune.units import counted, duration, percent

CAUSES: dict[Cause, str] = {
    "data-loading": "the DataLoader",
    "host-code": "host code",
    "copies": "blocking copies",
    "host-sync": "syncs",
    "launch-overhead": "launch overhead",
    "queued": "waiting with work queued",
    "unknown": "causes that the trace does not show",
}

_TITLES: dict[AdviceId, str] = {
    "data-loading": "Load data faster",
    "host-code": "Take host code out of the GPU's way",
    "host-sync": "Wait for the GPU less often",
    "launch-overhead": "Launch less often",
    "fusion": "Fuse kernels",
    "precision": "Compute in 16 bits",
    "memory-layout": "Avoid changes of memory layout",
    "copies": "Speed up copies",
    "page-migration": "Prefetch unified memory",
    "communication": "Overlap communication with compute",
    "tune": "Tune GEMMs",
    "kernel": "Profile a kernel",
}
_TITLES_OF_CHANGES: dict[Change, str] = {"balance-ranks": "Speed up the straggler", "repair-link": "Avoid a slow link"}
_SYNCS = "The host waits for the GPU {times}{each}, for {time}, and the GPU then runs out of work. "
_CHAINS = "{kernels} take {time}{each}"
_EXPLANATIONS: dict[Change, str] = {
    "more-workers": "The program waits {time}{each} for the DataLoader's workers. Raise num_workers, or make each "
    "sample cheaper to load.",
    "use-workers": "The DataLoader works in the main process, for {time}{each}. Give it workers (num_workers), so "
    "that it prepares batches while the GPU runs.",
    "smaller-batches": "The program waits {time}{each} for the DataLoader. Give it enough workers (num_workers). One "
    "thread pins all their batches, which are large, so also send fewer bytes, such as images as uint8 that the GPU "
    "converts.",
    "faster-input": "The program spends {time}{each} on getting its input. Prepare batches ahead, in other threads "
    "or processes.",
    "move-host-code": "The host spends {time}{each} here{inside} and launches nothing. The forecast is for removing "
    "that work, or moving it to another thread or process.",
    "reuse-memory": "Allocating memory{inside} takes {time}{each}. Allocate less, or allocate once and reuse it.",
    "defer-reads": _SYNCS + "It reads values back, as .item(), .cpu() or `if tensor` do. Keep them on the GPU, and "
    "read them together every ten steps or so.",
    "drop-syncs": _SYNCS + "Drop the {subject} wherever the host does not need a result.",
    "keep-on-gpu": _SYNCS + "It copies small values to the GPU. Create them there once, or copy from pinned memory "
    "with non_blocking=True.",
    "keep-memory": "{subject} is called {times}{each}, takes {time} and waits for the GPU. Keep the memory and reuse "
    "it. In PyTorch, do not call empty_cache().",
    "graphs": "The host takes {time}{each} for {launches}, and the GPU waits for them. Replay them as a CUDA or HIP "
    'graph. In PyTorch, torch.compile(mode="reduce-overhead") does that.',
    "fuse-chain": _CHAINS + " in chains that pass the same tensors through memory again and again. Use a built-in "
    "operator that does it all, or compile this code.",
    "fused-attention": _CHAINS + " for an attention that writes its scores to memory. Use a fused one, such as "
    "scaled_dot_product_attention.",
    "fused-optimizer": _CHAINS + " to update the parameters in several passes. Create the optimizer with fused=True.",
    "bf16": _CHAINS + " to multiply FP32 matrices. If the results allow it, use bfloat16, in PyTorch with autocast.",
    "channels-last": _CHAINS + " to convert tensors around convolutions. Keep the model and its input in the "
    "channels_last memory format.",
    "keep-layout": _CHAINS + " to make tensors contiguous. Drop .contiguous() where the next operator takes strides, "
    "or produce the tensor in the layout that it needs.",
    "pin": "Copies from or to pageable memory take {time}{each}, and the host waits for them. Use pinned memory and "
    "asynchronous copies: in PyTorch, pin_memory=True and non_blocking=True.",
    "overlap-copies": "Copies between the host and the GPU take {time}{each}, and kernels wait for them. Copy on a "
    "second stream, one step ahead.",
    "prefetch": "Kernels stall for {time}{each} while page migration brings their data. Prefetch it with "
    "cudaMemPrefetchAsync or hipMemPrefetchAsync, or keep it in the GPU's own memory.",
    "overlap-communication": "Collectives take {time}{each}, and kernels wait for them. Start them earlier, on a "
    "stream of their own, or send less.",
    "balance-ranks": "The other ranks wait {time}{each} for it{above_all}. Give all ranks equal work, or check its "
    "GPU and its host.",
    "repair-link": "Their {subject} takes {time}{each} longer than it should. Check the links between these GPUs, or "
    "place the ranks so that less crosses them.",
    "tune": "GEMMs of kinds that tuning usually speeds up take {time}{each}. `rooftune tune TRACE -o DIR` tunes "
    "kernels for their shapes, and keeps those that it measures faster.",
    "align": "GEMMs with a size that is no multiple of 8 get the library's slow kernels, and take {time}{each}. Pad "
    "that size, or tune kernels for these shapes with `rooftune tune TRACE -o DIR`.",
    "fuse-gemms": "Compiled kernels spend about {time}{each} on work that the GEMM before them could do as it stores "
    "its result, or that a table could spare. `rooftune tune TRACE -o DIR` builds such fused kernels and tables, and "
    "keeps those that it measures faster.",
    "profile": "It takes {time}{each}{owner}. `rooftune profile` shows what limits it. A trace cannot tell how much "
    "faster it could be, so the forecast is for a tenth off its time.",
}


def title(advice: Advice) -> str:
    return _TITLES_OF_CHANGES.get(advice.change, _TITLES[advice.id])


def gain(advice: Advice, outlook: Outlook) -> str:
    """Such as `saves 55 ms a step (39%)`."""
    each, now, then = _each(outlook), advice.saves_ns, advice.then_saves_ns
    if then is not None and now < 0.01 * outlook.step_ns:
        return f"saves nothing yet, and {duration(then)}{each} once the first is done"
    text = f"saves {duration(now)}{each} ({percent(now / outlook.step_ns)})"
    if then is None or abs(then - now) <= max(0.2 * now, 0.01 * outlook.step_ns):
        return text
    return f"{text}, or {duration(then) if then >= 0.001 * outlook.step_ns else 'nothing'} once the first is done"


def explanation(advice: Advice, outlook: Outlook) -> str:
    """The evidence, and what to do."""
    count = max(round(advice.count), 1)
    text = _EXPLANATIONS[advice.change].format(
        time=duration(advice.time_ns),
        each=_each(outlook),
        times={1: "once", 2: "twice"}.get(count, counted(count, "time")),
        kernels=f"Kernels ({count:,})" if count == 1 else counted(count, "kernel"),
        launches=counted(count, "launch", "launches"),
        subject=advice.subject,
        above_all=f", mostly for {shorten(advice.subject, 100)}" if advice.subject else "",
        inside=f", in {advice.subject}," if advice.subject else "",
        owner=f", launched by {advice.subject}" if advice.subject else "",
    )
    if advice.calls_ns >= max(advice.saves_ns / 4, 0.01 * outlook.step_ns):
        text += f" Of the saving, {duration(advice.calls_ns)} comes from tuned kernels being quicker to call."
    others = " and ".join(f"{each.where} ({duration(each.saves_ns)})" for each in advice.alternatives)
    return f"{text} See also {others}." if others else text


def idle(outlook: Outlook) -> str:
    """Empty where the GPU is hardly ever idle."""
    whole = sum(outlook.idle.values())
    if not whole or whole < 0.01 * outlook.step_ns:
        return ""
    parts = ", ".join(f"{CAUSES[cause]} {duration(time)}" for cause, time in outlook.idle.items() if time >= whole / 50)
    subject = "The GPU" if outlook.per_step else "With the host's time before and after its work, the GPU"
    return f"{subject} is idle for {duration(whole)}{_each(outlook)} ({percent(whole / outlook.step_ns)}): {parts}."


def paragraphs(outlook: Outlook) -> list[str]:
    return [
        f"{number}. {title(each)}, {place(each)}: {gain(each, outlook)}. {explanation(each, outlook)}"
        for number, each in enumerate(outlook.advice, 1)
    ]


def place(advice: Advice) -> str:
    where = advice.where
    return where if where.startswith(("before ", "after ")) else f"{'in' if where.startswith('the ') else 'at'} {where}"


def _each(outlook: Outlook) -> str:
    return " a step" if outlook.per_step else ""
