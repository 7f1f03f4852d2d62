"""Call an exported library from PyTorch, with only tvm-ffi: run_torch.py ./model.so"""

import sys

import torch
import tvm_ffi

model = tvm_ffi.load_module(sys.argv[1])["main"]
# The library reads PyTorch's memory, and PyTorch then owns the library's result: nothing is copied.
scores = model(torch.tensor([[1.0, 2.0, 3.0, 4.0], [4.0, 3.0, 2.0, 1.0]]))
print(scores)
