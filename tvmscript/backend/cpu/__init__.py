"""The "c" target: kernels tiled for a CPU, built by the system's C compiler."""
