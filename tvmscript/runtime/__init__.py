"""Tensors, devices and functions as a running program sees them."""
