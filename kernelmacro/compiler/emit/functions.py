"""The C++ for one function and its statements."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.cpp import Precedence
from kernelmacro.compiler.emit.expressions import Expressions
from kernelmacro.compiler.emit.lines import Lines
from kernelmacro.compiler.emit.names import Names
from kernelmacro.compiler.emit.parts import WORK, Declared
from kernelmacro.compiler.emit.program import Program
from kernelmacro.compiler.emit.scopes import declarations
from kernelmacro.compiler.emit.waiting import needs_watch
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect, Group
from kernelmacro.compiler.passes.flatten import ends_path
from kernelmacro.model.targets import CPU
from kernelmacro.model.types import I32, ScalarType

OWN_NAME = "\0function\0"  # stands in until the text is known to differ from every other function's
_INLINING = {True: "__forceinline__", False: "__noinline__", None: "inline"}
_MOST_GCC_UNROLLING = 1024
_MANY_EXITS = 32


class FunctionWriter(Expressions):
    def __init__(self, program: Program, function: ir.Function) -> None:
        statements = list(walk.statements(function.body))
        callees = (program.functions[callee] for callee in walk.callees(function.body))
        super().__init__(program, Names([*program.globals, *callees]), function.span)
        self._function = function
        self._declarations = declarations(function)
        self._writes = Counter(target for statement in statements for target in walk.targets(statement))
        self._lines = Lines(with_positions=program.target.on_gpu and program.kernel.request.options.debug_symbols)
        nodes = walk.nodes_in(function.body)
        self._read = {node for node in nodes if isinstance(node, ir.Var)}
        self._by_reference = {result for s in statements if not _single_target(s) for result in walk.targets(s)}
        self._local_arrays = dict.fromkeys(n for n in nodes if isinstance(n, ir.Buffer) and n.space == "local")
        self.parameters = [Declared(self._parameter_type(each), self.name(each)) for each in function.parameters]
        self.record = Declared("km::Record*", self.names.new("record"))
        several = function.results if len(function.results) > 1 else ()
        self._results = [
            Declared(f"{program.type_name(of)}&", self.names.new("result", numbered=True)) for of in several
        ]

    def _parameter_type(self, parameter: ir.Var) -> str:
        program, kernel, of = self.program, self.program.kernel, parameter.type
        if self._function is not kernel.function or not isinstance(of, ir.Pointer) or kernel.request.options.may_alias:
            return program.type_name(of)
        # Told that no one else writes an array, nvcc keeps its elements in registers even across a barrier.
        is_contended = of.writable and program.effects[kernel.function] & Effect.COMMUNICATES
        return program.type_name(of) + ("" if is_contended else " __restrict__")

    def write(self) -> str:
        function, program, lines = self._function, self.program, self._lines
        returned = program.type_name(function.results[0]) if len(function.results) == 1 else "void"
        parameters_here = "\0parameters\0"  # whether they include the record is known only at the end
        lines.add(f"__device__ {_INLINING[function.inline]} {returned} {OWN_NAME}({parameters_here}) {{", function.span)
        with lines.indented():
            for array in self._local_arrays:
                is_lined_up = program.kernel.request.options.tile is not None and not program.target.on_gpu
                declared = f"{program.type_name(array.type)[:-1]} {self.name(array)}[{max(array.count, 1)}];"
                lines.add("alignas(64) " * is_lined_up + declared)
            self._keep_stores_in_place(function.body)
            for statement in function.body:
                self._statement(statement)
            if len(function.results) == 1 and not (function.body and _never_finishes(function.body[-1])):
                lines.add("__builtin_unreachable();")
        lines.add("}")
        parameters = [*self.parameters, *[self.record] * (function in program.reporting), *self._results]
        return str(lines).replace(parameters_here, ", ".join(map(" ".join, parameters)))

    def _keep_stores_in_place(self, body: ir.Block) -> None:
        """Without this, g++ copies each store of a loop to each exit, which takes minutes for a few hundred checks."""
        if self.program.target == CPU:
            exits = sum(
                isinstance(each, ir.Check) or (isinstance(each, ir.Call) and each.function in self.program.reporting)
                for each in walk.statements(body)
            )
            if exits > _MANY_EXITS:
                self._lines.add('asm volatile("" ::: "memory");')

    def _use_record(self) -> str:
        self.program.reporting.add(self._function)
        return self.record.name

    def _block(self, block: ir.Block) -> None:
        with self._lines.indented():
            for statement in block:
                self._statement(statement)

    def _add(self, text: str) -> None:
        self._lines.add(text, self.span)

    def _statement(self, statement: ir.Statement) -> None:
        self.span = statement.span
        initialised = _single_target(statement)
        for variable in self._declarations.get(statement, ()):
            if variable is not initialised and (variable in self._read or variable in self._by_reference):
                self._lines.add(f"{self._declared(variable)};")
        match statement:
            case ir.Assign(_, _, value):
                self._add(f"{self._assigning(statement)}{self.text(value)};")
            case ir.Store(span, target, value) if self.program.target.traces:
                self._add(f"km::store({self.place(target)}, {self.text(value)}, {self.program.site(span, 'access')});")
            case ir.Store(_, target, value):
                self._add(f"{self.place(target)} = {self.text(value)};")
            case ir.Check(span, condition, kind, error, message, values):
                site = self.program.site(span, kind, error, message, values[3 * statement.in_tile :])
                report = self._report("note_fault" if statement.in_tile else "fail", site, values)
                self._add(report if condition == ir.FALSE else f"if ({self.text(ir.negation(condition))}) {report}")
            case ir.Print(span, message, values):
                self._add(self._report("print", self.program.site(span, "print", "", message, values), values))
            case ir.If():
                self._if(statement)
            case ir.While():
                self._loop(statement, f"while ({self.text(statement.condition)}) {{")
            case ir.For():
                self._for(statement)
            case ir.Labelled(_, label, body):
                self._lines.add("{")
                self._block(body)
                is_left = any(isinstance(inner, ir.Leave) and inner.label is label for inner in walk.statements(body))
                self._lines.add(f"}} {self.name(label)}:;" if is_left else "}")
            case ir.Leave(_, label):
                self._add(f"goto {self.name(label)};")
            case ir.Break() | ir.Continue():
                self._add("break;" if isinstance(statement, ir.Break) else "continue;")
            case ir.Return(_, values) if len(values) == 1:
                self._add(f"return {self.text(values[0])};")
            case ir.Return(_, values):
                stores = (
                    f"{result.name} = {self.text(value)}; " for result, value in zip(self._results, values, strict=True)
                )
                self._add(f"{''.join(stores)}return;")
            case ir.Call():
                self._call(statement)
            case ir.Intrinsic():
                self._intrinsic(statement)

    def _declared(self, variable: ir.Var, *, constant: bool = False) -> str:
        of, name = self.program.type_name(variable.type), self.name(variable)
        if isinstance(variable.type, ir.Pointer):
            return f"{of}{' const' * constant} {name}"
        return f"{'const ' * constant}{of} {name}"

    def _assigning(self, statement: ir.Statement) -> str:
        """What stands before the value of a statement that has one."""
        target = _single_target(statement)
        if target is None or (not isinstance(statement, ir.Assign) and target not in self._read):
            return ""
        if target in self._declarations.get(statement, ()):
            return f"{self._declared(target, constant=self._writes[target] == 1)} = "
        return f"{self.name(target)} = "

    def _report(self, helper: str, site: int, values: tuple[ir.Expr, ...]) -> str:
        return f"km::{helper}({', '.join([self._use_record(), str(site), *self.reported(values)])});"

    def _if(self, branch: ir.If) -> None:
        self._add(f"if ({self.text(branch.condition)}) {{")
        self._block(branch.then)
        rest = branch.otherwise
        while len(rest) == 1 and isinstance(inner := rest[0], ir.If) and inner not in self._declarations:
            self.span = inner.span
            self._add(f"}} else if ({self.text(inner.condition)}) {{")
            self._block(inner.then)
            rest = inner.otherwise
        if rest:
            self._lines.add("} else {")
            self._block(rest)
        self._lines.add("}")

    def _loop(self, loop: ir.While | ir.For, opening: str, pragma: str = "") -> None:
        iterations = self.names.new("iterations") if needs_watch(loop, self.program) else ""
        if iterations:
            self.program.watches = True
            self._lines.add(f"unsigned {iterations} = 0;")
        self._lines.add(opening, loop.span, pragma=pragma)
        with self._lines.indented():
            if iterations:
                self._add(f"km::watch({self._use_record()}, {iterations});")
            self._keep_stores_in_place(loop.body)
        self._block(loop.body)
        self._lines.add("}")

    def _for(self, loop: ir.For) -> None:
        counter, stop, step = (
            self.name(loop.counter),
            self.code(loop.stop).at_least(Precedence.SUM),
            self.code(loop.step),
        )
        tests = {1: f"{counter} < {stop}", -1: f"{counter} > {stop}"}
        test = tests.get(loop.direction) or f"{step.at_least(Precedence.SUM)} > 0 ? {tests[1]} : {tests[-1]}"
        if not loop.exact:
            advance = f"{counter} = km::next_in_range({counter}, {stop}, {step.text})"
        elif isinstance(loop.step, ir.Const) and abs(by := int(loop.step.value)) <= I32.limits[1]:
            advance = counter + {1: "++", -1: "--"}.get(by, f" {'+' if by > 0 else '-'}= {abs(by)}")
        elif self.program.target.on_gpu and loop.counter.type is I32 and loop.unroll is None:
            # Given a signed sum, nvcc divides by the step to find the trip count, which often costs more than the loop.
            advance = f"{counter} += (unsigned){step.at_least(Precedence.UNARY)}"
        else:
            advance = f"{counter} += {step.text}"
        pragma = ""
        if loop.unroll is not None:
            on_host = not self.program.target.on_gpu
            pragma = (
                f"#pragma GCC unroll {min(loop.unroll, _MOST_GCC_UNROLLING)}"
                if on_host
                else f"#pragma unroll {loop.unroll}"
            )
        first = f"{self._declared(loop.counter)} = {self.text(loop.start)}"
        if (cost := self._cost_in_strips(loop)) is None:
            self._loop(loop, f"for ({first}; {test}; {advance}) {{", pragma)
            return
        last, of = self.names.new("last"), self.program.type_name(loop.counter.type)
        strip = f"km::end_of_strip<{loop.direction}, {cost}, {of}>({WORK}, {counter}, {stop}, {step.text})"
        goes_on = f"{counter} {'<' if loop.direction > 0 else '>'} {last}"
        self._add(f"for ({first}; {test};) {{")
        with self._lines.indented():
            self._add(f"const {of} {last} = {strip};")
            self._loop(replace(loop, body=loop.body[1:]), f"for (; {goes_on}; {advance}) {{", pragma)
            if any(isinstance(inner, ir.Break) for inner in walk.statements(loop.body)):
                self._lines.add(f"if ({goes_on}) break;")
        self._lines.add("}")

    def _cost_in_strips(self, loop: ir.For) -> int | None:
        """The cost of an iteration, if this is an innermost long loop. It runs in strips, and pauses between them."""
        match loop.body:
            case [ir.Intrinsic(name="spend", arguments=(ir.Const(cost),)), *rest] if loop.exact and loop.direction:
                return None if Effect.PAUSES in effects.of_block(rest, self.program.effects) else int(cost)
        return None

    def _call(self, call: ir.Call) -> None:
        callee, arguments = call.function, self.texts(call.arguments)
        if isinstance(callee, ir.Function):
            arguments += [self._use_record()] if callee in self.program.reporting else []
            name = self.program.functions[callee]
            if self.program.target.traces and Effect.MEETS in self.program.effects[callee]:
                # One barrier that is reached through two calls counts as two.
                name = f"km::Calling({self.program.site(self.span, 'access')}).on(this)->{name}"
            self._finish_call(call, name, arguments)
        else:
            self._note_site()
            pairs = zip(call.arguments, arguments, strict=True)
            arguments = [f"km::foreign({text})" if _has_other_names(each.type) else text for each, text in pairs]
            if call.results and _has_other_names(returned := call.results[0].type):
                name = f"km::from_foreign<{self.program.type_name(returned)}>"
                self._finish_call(call, name, [f"::{callee.symbol}({', '.join(arguments)})"])
            else:
                self._finish_call(call, f"::{callee.symbol}", arguments)

    def _intrinsic(self, call: ir.Intrinsic) -> None:
        row, program, arguments = call.spec, self.program, self.texts(call.arguments)
        if row.operands[:1] == ("place",) and isinstance(place := call.arguments[0], ir.Load):
            arguments[0] = self.place(place)
        template = [str(constant).lower() for constant in call.constants if not isinstance(constant, str)]
        if row.is_collective:
            threads = math.prod(program.kernel.block or ()) if call.converged else 0
            template.insert(0, str(threads if row.meets is Group.BLOCK else call.converged).lower())
        if names := [constant for constant in call.constants if isinstance(constant, str)]:
            arguments[1:1] = (str(program.site(call.span, "access", message=name)) for name in names)
        elif Effect.PAUSES in row.effects:
            arguments.insert(0, WORK)
        else:
            self._note_site()
        self._finish_call(call, row.cpp + (f"<{', '.join(template)}>" if template else ""), arguments)

    def _note_site(self) -> None:
        if self.program.target.traces:
            self._add(f"km::at({self.program.site(self.span, 'access')});")

    def _finish_call(self, call: ir.Call | ir.Intrinsic, name: str, arguments: list[str]) -> None:
        by_reference = [] if _single_target(call) else self.texts(call.results)
        self._add(f"{self._assigning(call)}{name}({', '.join(arguments + by_reference)});")


def _has_other_names(of: ir.ValueType) -> bool:
    """Whether hand-written CUDA may spell the type in a way that only native/common/foreign.h converts."""
    element = of.element if isinstance(of, ir.Pointer) else of
    is_class = isinstance(element, ScalarType) and (element.kind == "c" or element.is_narrow_float)
    return is_class or (isinstance(of, ir.Pointer) and str(element) in ("i8", "i64", "u64", "int"))


def _single_target(statement: ir.Statement) -> ir.Var | None:
    """The variable that the statement sets with an `=`."""
    if isinstance(statement, ir.For) or (isinstance(statement, ir.Intrinsic) and "..." in statement.spec.results):
        return None
    targets = walk.targets(statement)
    return targets[0] if len(targets) == 1 else None


def _never_finishes(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.While) and statement.condition == ir.TRUE:
        return not any(isinstance(inner, ir.Break) for inner in walk.statements(statement.body))
    return ends_path(statement)
