"""Steps as a Python function, which frees each tensor after its last use."""

import itertools
import linecache
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from oldflame.torch.compilation.programs import program_of
from oldflame.torch.compilation.sizes import Symbolic
from oldflame.torch.compilation.steps import Call, Function, Launch, Step
from oldflame.torch.compilation.values import Variable, View, variables_in

BAD_INDEX = (
    "An index or a class label was out of range in a function under torch.compile. Run it "
    "uncompiled to see which."
)

_sources = itertools.count()


def conform(tensor: Any, sizes: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    """For a tensor that may not be laid out as it was when the graph was traced."""
    if tensor.shape != sizes:
        raise RuntimeError(
            f"a tensor was traced with the shape {sizes} but has {tuple(tensor.shape)}. If it "
            "comes from a custom operator, correct that operator's fake kernel."
        )
    dimensions = list(zip(sizes, strides, tensor.stride(), strict=True))
    if tensor.dtype == dtype and all(
        size == 1 or wanted == own for size, wanted, own in dimensions
    ):
        return tensor
    copy = torch.empty_strided(sizes, strides, dtype=dtype, device=tensor.device)
    distinct = tuple(slice(0, 1) if wanted == 0 else slice(None) for wanted in strides)
    copy[distinct].copy_(tensor[distinct])
    return copy


def _trimmed(view: View) -> tuple[Any, ...]:
    """What a generated kernel sees of it."""
    dimensions = [
        (size, 0 if size == 1 else stride) for size, stride in zip(*view.layout, strict=True)
    ]
    return view.offset, *itertools.dropwhile(lambda pair: pair[0] == 1, dimensions)


class _Writer:
    def __init__(self, function: Function, *, gives_gradients: bool) -> None:
        self.function, self.gives_gradients = function, gives_gradients
        self.lines: list[str] = []
        self.globals: dict[str, Any] = {
            "conform": conform,
            "empty": torch.empty_strided,
            "launch": torch.ops.oldflame.fuser_run.default._op,
            "math": math,
            "torch": torch,
            "view": torch._C._dynamo.guards._reinterpret_tensor,
        }
        self.globals |= {variable.name: value for variable, value in function.constants.items()}
        self.names: dict[int, str] = {}
        self.live = {*function.inputs, *function.constants}
        # Those that are known to have their layouts. A copy of an input would lose its updates.
        self.checked = {function.inputs[place] for place in function.mutated_inputs()}
        self.checked |= function.constants.keys()
        self.last_use: dict[Variable, int] = {}

    def write(self) -> str:
        inputs = self.function.inputs
        self.lines.append(f"[{', '.join(variable.name for variable in inputs)}] = arguments")
        self.lines.append("arguments.clear()")
        self.lines += [f"{symbol} = {source}" for symbol, source in self.function.symbols.items()]
        self.last_use = dict.fromkeys(inputs, len(self.lines) - 1)
        for step in self.function.steps:
            self._step(step)
        # Autograd takes a gradient with any strides.
        for output in [] if self.gives_gradients else self.function.outputs:
            if isinstance(output, View) and output.variable in self.live:
                self._check_output(output.variable)
        self._line(f"return {self._text(self.function.outputs)}", self.function.outputs)

        freed: dict[int, list[str]] = {}
        for variable, place in self.last_use.items():
            if variable not in self.function.constants and place < len(self.lines) - 1:
                freed.setdefault(place, []).append(variable.name)
        body = (
            f"    {line}\n" + (f"    del {', '.join(freed[place])}\n" if place in freed else "")
            for place, line in enumerate(self.lines)
        )
        return "def compiled(arguments):\n" + "".join(body)

    def _line(self, line: str, uses: Any) -> None:
        self.last_use |= dict.fromkeys(variables_in(uses), len(self.lines))
        self.lines.append(line)

    def _global(self, value: Any, stem: str = "constant") -> str:
        if id(value) not in self.names:
            self.names[id(value)] = f"{stem}{len(self.globals)}"
            self.globals[self.names[id(value)]] = value
        return self.names[id(value)]

    def _check(self, variable: Variable, condition: str = "") -> None:
        if variable in self.checked or variable.layout is None:
            return
        self.checked.add(variable)
        name, (sizes, strides) = variable.name, variable.layout
        dtype = self._global(variable.example.dtype)
        test = f"{name}.stride() != {strides} or {name}.dtype is not {dtype}"
        if variable not in self.function.inputs:
            test += f" or {name}.shape != {sizes}"
        self._line(
            f"if {condition}({test}): {name} = conform({name}, {sizes}, {strides}, {dtype})",
            variable,
        )

    def _check_output(self, variable: Variable) -> None:
        """An operator's workspace may have any shape, and is only passed to its gradient's."""
        if variable not in self.function.inputs and variable.layout:
            whole = all(
                output == variable.whole()
                for output in self.function.outputs
                if isinstance(output, View) and output.variable is variable
            )
            name, sizes = variable.name, variable.layout.sizes
            shaped = f"{name} is not None and {name}.shape == {sizes} and "
            self._check(variable, shaped if whole else "")

    def _tensor(self, view: View, *, as_it_is: bool) -> str:
        variable = view.variable
        if variable not in self.live:
            assert variable.layout is not None
            self.live.add(variable)
            self.checked.add(variable)
            dtype, device = map(self._global, (variable.example.dtype, variable.example.device))
            sizes, strides = variable.layout
            self._line(
                f"{variable.name} = empty({sizes}, {strides}, dtype={dtype}, device={device})",
                variable,
            )
        if as_it_is:
            return variable.name
        self._check(variable)
        return f"view({variable.name}, {view.sizes}, {view.strides}, {view.offset})"

    def _text(self, value: Any) -> str:
        if isinstance(value, View):
            return self._tensor(value, as_it_is=value == value.variable.whole())
        if isinstance(value, Variable):
            return value.name
        if isinstance(value, list):
            return f"[{', '.join(map(self._text, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{self._text(part)}, ' for part in value)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key!r}: {self._text(part)}' for key, part in value.items())}}}"
        if value is None or type(value) in (bool, int, str, Symbolic):
            return repr(value)
        return repr(value) if type(value) is float and math.isfinite(value) else self._global(value)

    def _step(self, step: Step) -> None:
        if isinstance(step, Call):
            return self._call(step)
        loops = step.loops if isinstance(step, Launch) else [step]
        if len(loops) == 1 and loops[0].eager:
            return self._call(loops[0].eager)
        return self._launch(Launch(loops))

    def _call(self, call: Call) -> None:
        results = variables_in(call.results)
        # A view that runs eagerly, such as as_strided, may depend on its base's strides.
        for base in variables_in(call.arguments):
            if base in self.live and any(base in result.bases for result in results):
                self._check(base)
        arguments = [self._text(argument) for argument in call.arguments]
        arguments += [f"{name}={self._text(value)}" for name, value in call.options.items()]
        function, stem = call.function, "function"
        if isinstance(function, torch._ops.OpOverload):
            stem = function.__name__.replace(".", "_")
            # Skips a Python frame. Subclasses have more to do in theirs.
            function = function._op if type(function) is torch._ops.OpOverload else function
        names = ", ".join(result.name for result in results)
        target = f"[{names}] = " if isinstance(call.results, list) else f"{names} = " * bool(names)
        line = f"{target}{self._global(function, stem)}({', '.join(arguments)})"
        self._line(line, [call.arguments, call.options, results])
        self.live.update(results)

    def _launch(self, launch: Launch) -> None:
        program = program_of(launch.loops)
        with _disable_current_modes():
            handle = torch.ops.oldflame.fuser_program("\n".join(program.lines))
        tensors = []
        for view in program.tensors:
            whole = view.variable.whole()
            same = _trimmed(view) == _trimmed(whole) and whole.rank <= view.rank
            tensors.append(self._tensor(view, as_it_is=same))
            self._check(view.variable)
        scalars = [
            f"{each.name}.item()"
            if isinstance(each, Variable) and isinstance(each.example, torch.Tensor)
            else self._text(each)
            for each in program.scalars
        ]
        arguments = f"{handle}, [{', '.join(tensors)}], {program.shapes}, [{', '.join(scalars)}]"
        self._line(
            f"launch({arguments}, {self._global(BAD_INDEX)})", [program.tensors, program.scalars]
        )


def python_function(function: Function, *, gives_gradients: bool) -> Callable[[list[Any]], Any]:
    """It takes a list of the graph's inputs, and empties it."""
    writer = _Writer(function, gives_gradients=gives_gradients)
    source, name = writer.write(), f"<oldflame.torch.compilation {next(_sources)}>"
    torch._logging.getArtifactLogger("torch._inductor.codecache", "output_code").debug("%s", source)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), writer.globals)
    compiled: Callable[[list[Any]], Any] = writer.globals["compiled"]
    compiled._boxed_call = True  # type: ignore[attr-defined]
    return compiled
