"""The pass that puts fused kernels into the graphs of torch.compile.

`hook` runs it after Inductor's own passes, `rewrite` replaces nodes by the operator of `fused_op`, and `unfused`
computes an epilogue in PyTorch where no kernel serves. `tabulate` makes Inductor store tables, and
`editor` has what both rewrites share. `gemm/fusion` decides what to replace.
"""
