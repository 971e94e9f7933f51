"""Records operators, modules, lines and allocations inside a traced PyTorch program, for a few of its steps.

This code runs in the program's Python, from 3.10 on, where rooftune may not be installed. It imports only the standard
library, torch and, by relative imports, itself. `record/raw/trace/pytorch.py` decodes what it writes.

`startup/sitecustomize.py` loads `probes`, which tell `recorder` when the program calls a model or steps an optimizer.
Where `schedule` says so, the recorder opens a window, in which `operators` and `frames` record. `compiled` keeps what
leads from compiled kernels back to their source, `bare` sees two operators outside models, and `journal` holds the
files. `tracer` says when the trace itself records.
"""
