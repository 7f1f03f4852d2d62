"""Which bindings of a dataflow block FuseOps puts together.

A binding may join its immediate post-dominator, the first binding that all paths from it pass,
together with everything between them. So only the last binding of a group is used outside it.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.ir.relax import Binding, DataflowVar
from tvmscript.ir.traversal import variables
from tvmscript.transform.patterns import OpPatternKind as Kind

_MOST_MEMBERS = 256


class _Partition:
    """Bindings are known by their numbers, and a group by that of its last binding."""

    def __init__(self, bindings: Sequence[Binding], kinds: Sequence[int]) -> None:
        numbers = {binding.var: at for at, binding in enumerate(bindings)}
        self.users: list[list[int]] = [[] for _ in bindings]
        for at, binding in enumerate(bindings):
            for used in variables(binding.value):
                if numbers.get(used, at) < at:
                    self.users[numbers[used]].append(at)
        # A group has the kind of its last binding, unless it has an anchor: a matmul or the like.
        self.kinds = list(kinds)
        self.group_of = list(range(len(bindings)))
        self.members = {at: [at] for at in self.group_of}
        # Each post-dominator, with the heaviest kind on the way to it.
        self.sinks: dict[int, tuple[int, int]] = {}
        for at in reversed(self.group_of):
            if isinstance(bindings[at].var, DataflowVar) and self.users[at]:
                self._find_sink(at)

    def _find_sink(self, at: int) -> None:
        fronts = set(self.users[at])
        heaviest = max(self.kinds[user] for user in fronts)
        while len(fronts) > 1:
            if (first := min(fronts)) not in self.sinks or heaviest == Kind.kOpaque:
                return
            sink, passed = self.sinks[first]
            fronts, heaviest = fronts - {first} | {sink}, max(heaviest, passed)
        self.sinks[at] = fronts.pop(), heaviest

    def join(self, at: int, most_between: int, most_at_sink: int) -> None:
        """Merge up to the sink of `at`, if the groups on the way are no heavier than these."""
        sink = self.group_of[self.sinks[at][0]]
        if self.kinds[sink] > most_at_sink:
            return
        passed, seen, count = [at], {at, sink}, len(self.members[sink])
        for group in passed:
            count += len(self.members[group])
            if count > _MOST_MEMBERS or (group != at and self.kinds[group] > most_between):
                return
            following = {self.group_of[user] for user in self.users[group]} - seen
            passed += following
            seen |= following
        if self.kinds[at] == Kind.kOutEWiseFusable:
            self.kinds[sink] = Kind.kOutEWiseFusable
        for group in passed:
            for member in self.members.pop(group):
                self.group_of[member] = sink
                self.members[sink].append(member)


def fusion_groups(bindings: Sequence[Binding], kinds: Sequence[int]) -> list[list[Binding]]:
    """The groups in the order of their last bindings. `kinds` has each one's `OpPatternKind`."""
    partition = _Partition(bindings, kinds)
    # Anchors gain most from what follows them, so injective bindings wait for a second round.
    for is_second in (False, True):
        for at, (_, heaviest) in sorted(partition.sinks.items()):
            if at not in partition.members:
                continue
            kind = partition.kinds[at]
            if kind <= Kind.kBroadcast and heaviest <= Kind.kCommReduce:
                partition.join(at, Kind.kInjective, Kind.kOutEWiseFusable)
            elif kind == Kind.kInjective and is_second:
                partition.join(at, Kind.kInjective, Kind.kInjective)
            elif kind == Kind.kOutEWiseFusable and heaviest == Kind.kElemWise and not is_second:
                partition.join(at, Kind.kBroadcast, Kind.kBroadcast)
    return [[bindings[at] for at in sorted(group)] for group in partition.members.values()]
