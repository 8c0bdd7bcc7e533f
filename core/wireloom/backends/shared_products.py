"""Chooses the products with a large matrix whose rows several threads may share in a single run.

Each thread keeps its rows in its own cache, so two can be more than twice as fast as one.
"""

from collections import Counter

from wireloom.backends.lowering import all_statements, written_by
from wireloom.backends.plan import Plan
from wireloom.ir import program as p
from wireloom.ir.node import Node, walk
from wireloom.ir.primitives.movement import VIEW
from wireloom.ir.primitives.reductions import REDUCE, work_of

PART_WORDS = 2**16
"""The fewest elements of a matrix for each thread. Handing over a smaller part takes about as long as it saves."""


def shared_products(plan: Plan) -> dict[Node, int]:
    """Return the most parts for each such product."""
    if not plan.along_signal:
        return {}
    large = [node for node in plan.live if node.op is REDUCE and node.ndim == 1 and work_of(node) >= 2 * PART_WORDS]
    if not large:
        return {}
    writes = Counter(variable for statement in all_statements(plan.statements) for variable in written_by(statement))

    def is_steady(operand: Node) -> bool:
        """Tell whether an operand is small or seldom changes. Any other would move from cache to cache."""
        base = operand.args[0] if operand.op is VIEW else operand
        if base.size < PART_WORDS:
            return True
        if base.op is p.READ:
            return not base.args and writes[base.attr] <= 1
        return not any(node.op is p.READ for node in walk([base]))

    products = [node for node in large if not plan.members.get((node, None)) and all(map(is_steady, node.args))]
    return {node: work_of(node) // PART_WORDS for node in products}
