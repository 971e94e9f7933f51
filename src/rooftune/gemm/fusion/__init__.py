"""Finds, in a graph of torch.compile, the GEMMs that save memory traffic by computing what follows them.

It reads the graph as Inductor prints it, and needs no PyTorch. So `tune`, which has a recorded graph, and the pass in
`rooftune.torch`, which has a live one, find the same fusions.

`graph` parses, `gemms` knows the GEMMs, and `regions` groups each with the nodes that Inductor would fuse after it.
`translation` says which of them an epilogue can compute, `traffic` chooses among those, and `memory` guards the peak.
`finder` does all that in turn. `tables` finds the values that Inductor should store and does not. `recorded` does both
for the graphs of a trace.
"""
