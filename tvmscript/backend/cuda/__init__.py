"""The target "cuda": schedules for a GPU, and the C and CUDA that run them."""
