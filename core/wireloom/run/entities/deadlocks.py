"""Finds nodes that wait only for each other, so that none of them can ever go on."""

from typing import TYPE_CHECKING

import numpy as np

from wireloom.compiler.entities.python_actions import nodes_in
from wireloom.compiler.entities.traced_site import HELD_BACK
from wireloom.dynamics.entities.calendar import NODE_BITS
from wireloom.dynamics.entities.records import CHILD, PARTNER
from wireloom.dynamics.faults import Fault

if TYPE_CHECKING:
    from wireloom.run.entities.keeper import EntityKeeper


def find_deadlocks(keeper: "EntityKeeper") -> dict[int, tuple[float, Fault]]:
    """Return when and where a deadlock has formed, by the places of the replicas that have one."""
    memory, calendar, network = keeper.chunk.memory, keeper.calendar, keeper.layout.network
    flagged, stalls = memory.read(calendar.may_be_stuck), memory.read(calendar.stalls)
    # In the midst of an instant, a node may be stalled only because a call has yet to reach it.
    is_moving = memory.read(keeper.chunk.loop.replica.moves_pending)
    memory.write(calendar.may_be_stuck, flagged & is_moving)
    suspects = flagged & ~is_moving & stalls[..., 0].any(axis=1)
    found = {}
    for place, held in _holds(keeper, np.flatnonzero(suspects).tolist()).items():
        import networkx as nx  # Most runs have no suspect, and need not wait for it.

        is_stalled, awaits_links, borrows, since = stalls[place].T
        waits_for = nx.DiGraph(held)
        for number, entry in enumerate(network.nodes):
            for link in map(network.numbers.__getitem__, network.links(entry)):
                waits_for.add_edges_from([(number, link)] * int(awaits_links[number]))
                waits_for.add_edges_from([(link, number)] * int(borrows[number]))
        cycles = [
            (float(since[list(part)].max()), sorted(network.nodes[number].path for number in part))
            for part in nx.attracting_components(waits_for)
            if is_stalled[list(part)].all() and waits_for.subgraph(part).number_of_edges()
        ]
        if cycles:
            time, paths = min(cycles)
            cause = (
                f"there is a deadlock among {', '.join(map(repr, paths))}: each waits for room or for units that only "
                "one of them can free. Give a station more 'capacity' or a pool more units, or limit what enters"
            )
            found[place] = time, Fault(paths[0], cause)
    return found


def _holds(keeper: "EntityKeeper", places: list[int]) -> dict[int, list[tuple[int, int]]]:
    """Return, for some replicas, each node whose entity is held back, with the node that holds it back."""
    chunk, layout = keeper.chunk, keeper.layout
    if layout.runs_python:
        networks = {place: nodes_in(chunk.python.workspaces, chunk.first + place) for place in places}
        return {
            place: [(hold.node, site.number) for site in nodes.sites for _, hold in site.held_back if hold]
            for place, nodes in networks.items()
            if nodes
        }
    if not places:
        return {}
    records = keeper.calendar.records
    links = chunk.memory.read_rows(records.table, int(chunk.memory.read(records.rows_used).max())).view(np.int64)
    words = np.ascontiguousarray(chunk.memory.read(keeper.words)).view(np.int64)
    roots = {
        group.first + member: start + member
        for (group, name), start in layout.words.items()
        if name == f"{HELD_BACK}.root"
        for member in range(len(group.members))
    }
    holds: dict[int, list[tuple[int, int]]] = {place: [] for place in places}
    for place in places:
        for holder, root in roots.items():
            record = words[place, root]
            while record:  # A queue in order of arrival is one chain.
                if hold := int(links[record, PARTNER, place]):
                    holds[place].append((hold & (2**NODE_BITS - 1), holder))
                record = links[record, CHILD, place]
    return holds
