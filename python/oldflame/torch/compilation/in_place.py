"""Updating part of an input where it lies.

AOTAutograd traces `cache[:, at] = x` as a changed copy of the whole cache, which one of the graph's
last nodes copies back.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node, map_arg

from oldflame.torch.compilation import nodes

aten = torch.ops.aten

IN_PLACE = {
    aten.index_add.default: aten.index_add_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.scatter_add.default: aten.scatter_add_.default,
}
PART_OF = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}


def _part(update: Node, whole: Any) -> Any:
    rest, options = map_arg((update.args[2:], update.kwargs), nodes.example_of)
    with whole.fake_mode:
        return PART_OF[update.target](whole, *rest, **options)


def _updates(value: Node, target: Node, place: Any) -> list[Node] | None:
    """The nodes that make `value` out of the target's elements at `place`, in their order."""
    if value.target not in IN_PLACE and value.target not in PART_OF:
        is_there = nodes.base_of(value) is target and nodes.lie_alike(
            nodes.example_of(value), place
        )
        return [] if is_there else None
    earlier = _updates(value.args[0], target, place)
    # Its other users expect the strides with which they were traced.
    viewed = len(value.users) > 1
    if earlier is None or (viewed and not nodes.lie_alike(nodes.example_of(value), place)):
        return None
    if value.target in PART_OF and not earlier:
        earlier = _updates(value.args[1], target, _part(value, place)) or []
    return [*earlier, value]


def _reads(user: Node, used: Node, updates: list[Node]) -> bool:
    """Whether it needs the values that `used` has, even once the updates are made in place."""
    rest = user.args[1:]
    if user.target in PART_OF and user in updates and user.args[1] in updates:
        rest = rest[1:]
    elif user not in updates and user.target not in (aten.copy.default, aten.copy_.default):
        return True
    found: list[Node] = []
    map_arg((rest, user.kwargs), found.append)
    return used in found


def _make_in_place(graph: Graph, update: Node, updates: list[Node]) -> None:
    if update.target in IN_PLACE:
        update.target = IN_PLACE[update.target]
        return
    whole, source = update.args[:2]
    if source not in updates:
        with graph.inserting_before(update):
            part = graph.call_function(
                PART_OF[update.target], (whole, *update.args[2:]), update.kwargs
            )
            copy = graph.call_function(aten.copy_.default, (part, source))
        part.meta["val"] = copy.meta["val"] = _part(update, nodes.example_of(whole))
    update.replace_all_uses_with(whole)
    graph.erase_node(update)


def _viewed_again(view: Node, writes: dict[Node, Node]) -> Node | None:
    """The same view, but of the input to which its base is copied back."""
    if view in writes:
        return writes[view]
    source = view.args[0] if view.target is operator.getitem else view
    if not nodes.is_view(source) or (base := _viewed_again(view.args[0], writes)) is None:
        return None
    arguments = (base, *view.args[1:])
    examples, options = map_arg((arguments, view.kwargs), nodes.example_of)
    with detect_fake_mode(examples):
        example = view.target(*examples, **options)
    new = view.graph.call_function(view.target, arguments, view.kwargs)
    new.meta["val"] = example
    return new


def return_views_of_inputs(graph: Graph, places: Iterable[int]) -> None:
    """For the outputs that stand for an input, or a view of one.

    If the input is updated, they are traced as views of its changed copy. That would keep the copy
    alive, and AOTAutograd would apply the copy's strides to an input that may have others.
    """
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    writes = {write.args[1]: write for write in copies if write.args[0].op == "placeholder"}
    output = graph.output_node()
    results = list(output.args[0])
    with graph.inserting_before(output):
        for place in places:
            if isinstance(results[place], Node):
                results[place] = _viewed_again(results[place], writes) or results[place]
    output.args = (tuple(results),)
    for node in reversed(graph.nodes):
        if not node.users and (nodes.is_view(node) or node.target is operator.getitem):
            graph.erase_node(node)


def update_inputs_in_place(graph: Graph) -> None:
    places = {node: place for place, node in enumerate(graph.nodes)}
    uses: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for user in graph.nodes:
        for used in [] if nodes.is_view(user) else user.all_input_nodes:
            uses[nodes.base_of(used)].append((user, used))

    chosen = {}
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target = write.args[0]
        updates = target.op == "placeholder" and _updates(
            write.args[1], target, nodes.example_of(target)
        )
        if not updates:
            continue
        # An output must not become a view of the input.
        if any(user.op == "output" for user, _ in uses[updates[-1]]):
            continue
        # Each version may be read only until the next is made.
        if all(
            places[user] < places[following]
            or (version is target and places[user] > places[write])
            or not _reads(user, used, updates)
            for version, following in itertools.pairwise([target, *updates])
            for user, used in uses[version]
        ):
            chosen[write] = updates

    for write, updates in chosen.items():
        write.replace_all_uses_with(write.args[0])
        graph.erase_node(write)
        # The outer ones first, while they can still tell that their sources are updates.
        for update in reversed(updates):
            _make_in_place(graph, update, updates)
