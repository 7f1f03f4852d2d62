"""Bridges to other frameworks. Each needs its framework installed."""
