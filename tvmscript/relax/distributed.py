"""Tensors that are spread over several devices, under TVM's names."""
