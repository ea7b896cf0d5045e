"""From a graph of ATen operators to steps: a loop for each that can be fused, else a call.

Every tensor has the strides that it had when the graph was traced, so a view needs no step.
"""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate

from oldflame.torch.compilation import nodes
from oldflame.torch.compilation.axes import simplified
from oldflame.torch.compilation.lowerings.body import Lowering
from oldflame.torch.compilation.programs import can_generate
from oldflame.torch.compilation.sizes import Size, Sizes, Symbolic, elements, size_of, symbols
from oldflame.torch.compilation.steps import Call, Function
from oldflame.torch.compilation.values import (
    EFFECTS,
    GENERATOR,
    Layout,
    Unfusable,
    Variable,
    View,
    variables_in,
)
from oldflame.torch.places import is_ours

aten = torch.ops.aten

# Their results are allocated if they are used at all, which mostly they are only for their shapes.
_UNWRITTEN = (aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)


def _is_number(example: Any) -> bool:
    if isinstance(example, torch.Tensor):
        return example.device.type == "cpu" and example.dim() == 0 and not example.is_complex()
    return isinstance(example, int | float | torch.SymInt | torch.SymFloat | torch.SymBool)


def _views_in(value: Any) -> list[View]:
    if isinstance(value, list | tuple):
        return [view for part in value for view in _views_in(part)]
    return [value] if isinstance(value, View) else []


class _Lowering:
    def __init__(self, module: GraphModule, lowerings: Mapping[Any, Lowering]) -> None:
        self.module, self.lowerings = module, lowerings
        self.function = Function()
        self.values: dict[Node, Any] = {}
        self.count = 0

    def run(self, graph: Graph) -> Function:
        inputs = {node: self._name(node) for node in graph.nodes if node.op == "placeholder"}
        for node, name in inputs.items():
            self._bind_symbols(name, node.meta.get("val"))
        for node in graph.nodes:
            if node.op == "placeholder":
                variable = self._variable(inputs[node], node.meta.get("val"))
                self.function.inputs.append(variable)
                self.values[node] = self._known_size(variable.example) or _value_of(variable)
            elif node.op == "get_attr":
                constant = operator.attrgetter(node.target)(self.module)
                variable = self._variable(self._name(node), constant)
                self.function.constants[variable] = constant
                self.values[node] = _value_of(variable)
            elif node.op == "output":
                self.function.outputs = list(self._arguments(node.args[0]))
            else:
                self.values[node] = self._lower(node)
        return self.function

    def _name(self, node: Node) -> str:
        self.count += 1
        return f"{node.name.rstrip('0123456789_')}_{self.count}_"

    def _bind_symbols(self, name: str, example: Any) -> None:
        sources = {name: example} if isinstance(example, torch.SymInt) else {}
        if isinstance(example, torch.Tensor) and example.layout == torch.strided:
            for dim in range(example.dim()):
                sources[f"{name}.size({dim})"] = example.size(dim)
                sources[f"{name}.stride({dim})"] = example.stride(dim)
        for source, number in sources.items():
            if isinstance(size := size_of(number), Symbolic) and size.formula.is_Symbol:
                self.function.symbols.setdefault(str(size.formula), source)

    def _computable(self, *sizes: Size | None) -> Sizes | None:
        known = tuple(
            size
            for size in sizes
            if size is not None and symbols(size) <= self.function.symbols.keys()
        )
        return known if len(known) == len(sizes) else None

    def _known_size(self, example: Any) -> Size | None:
        known = isinstance(example, torch.SymInt) and self._computable(size_of(example))
        return known[0] if known else None

    def _layout(self, example: Any) -> Layout | None:
        if not (
            isinstance(example, torch.Tensor)
            and is_ours(example.device)
            and example.layout == torch.strided
            and not (
                example.is_conj()
                or example.is_neg()
                or example.is_nested
                or example._is_zerotensor()
            )
        ):
            return None
        sizes = self._computable(*map(size_of, example.shape))
        strides = self._computable(*map(size_of, example.stride()))
        return None if sizes is None or strides is None else Layout(sizes, strides)

    def _variable(self, name: str, example: Any) -> Variable:
        return Variable(name, example, self._layout(example))

    def _arguments(self, arguments: Any) -> Any:
        def value(argument: Any) -> Any:
            if isinstance(argument, torch.SymInt):
                return size_of(argument)
            return self.values[argument] if isinstance(argument, Node) else argument

        return map_aggregate(arguments, value)

    def _lower(self, node: Node) -> Any:
        example = node.meta.get("val")
        arguments, options = list(self._arguments(node.args)), dict(self._arguments(node.kwargs))
        if node.target is operator.getitem and isinstance(arguments[0], list | tuple):
            return arguments[0][arguments[1]]
        if (size := self._known_size(example)) is not None:
            return size
        if nodes.is_view(node) and isinstance(arguments[0], View):
            with suppress(Unfusable):
                return self._view(node, arguments[0], example)

        call = self._call(node, arguments, options)
        if node.target in _UNWRITTEN and isinstance(call.results, Variable) and call.results.layout:
            call.results.is_temporary = True
            return call.results.whole()
        if node.target in self.lowerings:
            with suppress(Unfusable):
                return self._loop(node, call)
        self.function.steps.append(call)
        if nodes.returns_its_argument(node):
            return arguments[0]
        return map_aggregate(call.results, _value_of)

    def _view(self, node: Node, base: View, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [self._view(node, base, part) for part in example]
        layout, source = self._layout(example), nodes.example_of(node.args[0])
        # as_strided can reach elements that the base does not have.
        if node.target is aten.as_strided.default and not base.variable.is_temporary:
            raise Unfusable
        if layout is None or example.dtype != base.dtype:
            raise Unfusable
        to, start = size_of(example.storage_offset()), size_of(source.storage_offset())
        moved = None if to is None or start is None else self._computable(to - start)
        if moved is None:
            raise Unfusable
        return View(base.variable, *layout, base.offset + moved[0])

    def _call(self, node: Node, arguments: list[Any], options: dict[str, Any]) -> Call:
        target, example = node.target, node.meta.get("val")
        if target in (aten.view.default, aten._unsafe_view.default) and not _views_in(arguments[0]):
            # Nothing has checked that this tensor has the strides with which it was traced.
            target = aten.reshape.default if isinstance(example, torch.Tensor) else target
        updated = variables_in(self._arguments(nodes.updated_arguments(node)))
        call = Call(target, arguments, options, updated=list(updated))
        if isinstance(example, list | tuple):
            call.results = [self._variable(self._name(node), part) for part in example] or None
        elif not nodes.returns_its_argument(node):
            call.results = self._variable(self._name(node), example)

        aliased = variables_in(arguments[0]) if nodes.is_view(node) else updated
        for result in variables_in(call.results):
            result.bases = frozenset().union(*(base.with_bases() for base in aliased))
        if nodes.draws(node):
            call.updated.append(GENERATOR)
        if nodes.has_effects(node):
            call.updated += [EFFECTS, GENERATOR]
        return call

    def _loop(self, node: Node, call: Call) -> Any:
        lowering = self.lowerings[node.target]
        arguments = list(self._arguments(list(nodes.arguments_of(node).values())))
        results = variables_in(call.results)
        if call.results is None:
            outs = [arguments[0]]
        elif isinstance(call.results, list):
            used = {
                user.args[1]
                for user in node.users
                if user.target is operator.getitem and user.users
            }
            if any(user.target is not operator.getitem for user in node.users):
                raise Unfusable
            outs = [
                _value_of(each) if place in used else None for place, each in enumerate(results)
            ]
        else:
            outs = [_value_of(call.results)]

        written = [out for out in outs if out is not None]
        views = _views_in([written, arguments])
        # The parts of a concatenation may be empty.
        sized = _views_in([written, [each for each in arguments if isinstance(each, View)]])
        others = [each for each in variables_in(arguments) if each.layout is None]
        if (
            not all(isinstance(out, View) for out in written)
            or not all(each.layout.is_dense() for each in results if each.layout)
            or len({view.variable.example.device for view in views}) != 1
            or any(elements(view.sizes) == 0 for view in sized)
            or not all(lowering.takes_numbers and _is_number(each.example) for each in others)
        ):
            raise Unfusable
        loop = simplified(lowering.rule(*outs, *arguments))
        if not can_generate(loop):
            raise Unfusable
        # The call must not need anything that the loop would not keep alive, or in order.
        if not lowering.beats_eager and call.reads <= loop.reads | loop.writes:
            loop.eager = call if (GENERATOR in call.writes) == (GENERATOR in loop.writes) else None
        for result in results:
            result.is_temporary = True
        self.function.steps.append(loop)
        return outs if isinstance(call.results, list) else outs[0]


def _value_of(variable: Any) -> Any:
    return variable.whole() if isinstance(variable, Variable) and variable.layout else variable


def lower(graph: Graph, module: GraphModule, lowerings: Mapping[Any, Lowering]) -> Function:
    """The module has the graph's constants."""
    return _Lowering(module, lowerings).run(graph)
