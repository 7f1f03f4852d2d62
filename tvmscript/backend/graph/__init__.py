"""The middle of the compiler: a graph of tensor expressions, and the passes that prepare it for a
target's schedules. Nothing in a graph changes: a pass returns a new one."""
