"""From lowered IR to C: kernels from TIR, and the code around them from Relax."""
