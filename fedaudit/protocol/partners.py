"""With which other nodes a node masks its share of a sum.

Up to 33 nodes, that is all of them. More nodes stand in a circle, and each masks with the 16 before it and the 16 after
it. The circle closes over the nodes that are not in a sum, so it is whole for every sum.

Such a circle stays connected when any 31 nodes are taken out (Harary 1962), and the shares of connected nodes show
only their total. So a coordinator with up to 31 nodes on its side learns just what it would if all pairs masked.
"""

import hashlib
import json
from collections.abc import Collection

from fedaudit.config.study import Study

NEIGHBOURS = 32
"""How many nodes of the circle each masks with: half of them on either side."""


def circle_of(study: Study) -> tuple[str, ...]:
    """The nodes that stand in the circle, in its order. All others mask with every node.

    The order is that of a hash of the whole roster, with its keys, so no message of a run can change it. Whoever joins
    last can try keys until the order suits them. That is why the circle must hold wherever 31 nodes stand.

    Two kinds of node stay outside. One that the coordinator's institution runs would be a neighbour that hides
    nothing. And where nodes share their noise, a site's ε rests on any of them that are honest, wherever they stand.
    """
    if study.dp:
        return ()
    roster = json.dumps({node: member.key for node, member in study.nodes.items()}, sort_keys=True)
    seed = hashlib.sha256(roster.encode()).digest()
    independent = [node for node, member in study.nodes.items() if not member.at_coordinator]
    return tuple(sorted(independent, key=lambda node: hashlib.sha256(seed + node.encode()).digest()))


def partners_of(node: str, in_sum: Collection[str], circle: tuple[str, ...]) -> set[str]:
    """The nodes with which this one masks, of those that share in a sum. Each of them has this one as a partner too."""
    others = set(in_sum) - {node}
    closed = [member for member in circle if member in others or member == node]
    if node not in closed:
        return others
    place = closed.index(node)
    # All the others in the circle, from the next one round to the one before.
    around = closed[place + 1 :] + closed[:place]
    each_side = NEIGHBOURS // 2
    distant = around[each_side:-each_side]
    return others.difference(distant)
