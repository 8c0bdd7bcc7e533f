"""Hands out the memory for values that last for one call of a kernel."""

from collections import defaultdict

from wireloom.backends.builder import Area, Buffer, Interleaving, Pointer
from wireloom.backends.memory_layout import whole_lines
from wireloom.ir.node import Node
from wireloom.ir.program import Variable


class Scratch:
    """The scratch memory. It starts with the `reused` area, and a `carried` area for each pack of a group follows."""

    def __init__(self, start: Pointer, interleaving: Interleaving | None) -> None:
        self.reused = Area(start, interleaving)
        """What the packs use in turn."""
        self.carried = Area(start, interleaving)
        """What the present pack keeps while the other packs of its group take their turns."""
        self.words = {self.reused: 0, self.carried: 0}
        """The size of each area so far."""
        self._reserved: dict[Node, tuple[Buffer, int]] = {}
        self._free_starts: dict[tuple[Area, int], list[int]] = defaultdict(list)
        """The released buffers, by their area and size."""

    def reserve(self, value: Node | Variable, lanes: int, carried: bool) -> Buffer:
        """Reserve memory for a node until it is released, or for a variable for good."""
        area = self.carried if carried else self.reused
        words = whole_lines(value.size * lanes)
        if isinstance(value, Node) and self._free_starts[area, words]:
            start = self._free_starts[area, words].pop()
        else:
            start = self.words[area]
            self.words[area] += words
        buffer = Buffer(area, value.kind, lanes, start)
        if isinstance(value, Node):
            self._reserved[value] = buffer, words
        return buffer

    def retire_released(self) -> None:
        """Let no later node have the memory that is free now. A subroutine uses it whenever it is entered."""
        self._free_starts.clear()

    def release(self, node: Node) -> None:
        """Let a later node of the same size have this node's memory, if it has any."""
        if node in self._reserved:
            buffer, words = self._reserved.pop(node)
            self._free_starts[buffer.area, words].append(buffer.start)
