"""Noticing that a weight has changed since it was compiled in, without reading it at each call.

A tensor's version misses writes through `.data`. But PyTorch can mark a storage as copy-on-write,
and it clears the mark as soon as anyone asks for a pointer to write through. With no other owner
that copies nothing, so the mark serves as a dirty bit.
"""

from __future__ import annotations

from collections.abc import Hashable
from weakref import WeakKeyDictionary

import torch

from tvmscript.importers.torch.tensors import bits_of, snapshot

# A token for each time that a storage was marked. Several graphs may watch one storage.
_epochs = WeakKeyDictionary[torch.UntypedStorage, object]()


def _state(tensor: torch.Tensor) -> Hashable | None:
    """Something that differs once the tensor may have changed; None if only its elements tell."""
    storage = tensor.untyped_storage()
    if not (torch._C._is_cow_tensor(tensor) and storage in _epochs):
        # NumPy, a mapped file or another process can write without asking PyTorch.
        if not storage.resizable() or (tensor.is_cpu and storage.is_shared()):
            return None
        # Beside `tensor` and `storage`, any owner may be a DLPack capsule, with its own pointer.
        if torch._C._storage_Use_Count(storage._cdata) > 2:
            return None
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # Its memory is from an allocator that does not allow this.
            return None
        _epochs[storage] = object()
    return _epochs[storage], tensor.storage_offset(), tensor.stride()


def _words(tensor: torch.Tensor) -> torch.Tensor:
    """The bits, in the widest integers that the tensor's layout allows, which compare fastest."""
    offset = tensor.storage_offset() * tensor.element_size()
    if tensor.is_contiguous() and tensor.nbytes and not (tensor.nbytes % 8 or offset % 8):
        return tensor.detach().reshape(-1).view(torch.int64)
    return bits_of(tensor)


class Watched:
    """A copy of a weight, as it was when it was compiled in."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._state, self.copy = _state(tensor), snapshot(tensor)

    def matches(self, tensor: torch.Tensor) -> bool:
        state = _state(tensor)
        if state is not None and state == self._state:
            return True
        if tensor.shape != self.copy.shape:
            return False
        own, given = _words(self.copy), _words(tensor)
        if own.shape != given.shape or own.dtype != given.dtype:
            own, given = bits_of(self.copy), bits_of(tensor)
        if not torch.equal(own, given):
            return False
        self._state = state
        return True
