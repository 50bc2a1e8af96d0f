"""Draws programs, and runs each statement as it is drawn."""

import itertools
import warnings
from random import Random

import numpy as np

from array_oracle.expressions import Expressions, Unfit, draw_type, is_exact
from array_oracle.program import ARRAYS, FUNCTIONS, NAMES, Arguments, Program

_WRITABLE = [name for name, (kind, *_) in ARRAYS.items() if kind == "MutArray"]
_functions = dict(NAMES)
exec(FUNCTIONS, _functions)


def draw(count, seed):
    """The arguments, and programs that take them. In every other draw, most arrays have one type."""
    random = Random(seed)
    usual = draw_type(random)
    types = {name: usual if seed % 2 and random.random() < 0.8 else draw_type(random) for name in ARRAYS}
    arguments = Arguments(types, is_strided=seed % 3 == 0, is_static=seed % 5 < 2, seed=seed)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return arguments, [_Statements(random, arguments).program() for _ in range(count)]


class _Statements(Expressions):
    def __init__(self, random, arguments):
        super().__init__(random, _functions | arguments.make(random.randrange(2)) | {"log": None})
        self.values["keep"] = lambda log, x: None
        for name in ARRAYS.keys() - _WRITABLE:
            self.values[name].flags.writeable = False
        self._new_names = (f"t{number}" for number in itertools.count())

    def program(self):
        if self.random.random() < 0.3:
            return Program(tuple(self._statement([self._keep])))
        return Program(
            (*self._statement([self._name]), *self._block(self.random.randint(1, 3), 1), *self._keep_names())
        )

    def _keep_names(self, start=0):
        return [f"keep(log, {name})" for name in self.names[start:]]

    def _block(self, count, depth):
        forms = [self._name, self._rename, self._store, self._store, self._update, self._update, self._scatter]
        forms += [self._branch, self._loop] * depth
        return [line for _ in range(count) for line in self._statement(forms)]

    def _statement(self, forms):
        while True:
            try:
                return self.pick(*forms)()
            except (ValueError, TypeError, IndexError, OverflowError, Unfit):
                pass

    def _run(self, line):
        exec(line, self.values)
        return [line]

    def _keep(self):
        if self.random.random() < 0.3:
            text = self.inexact(self.random.randint(0, 1))
        else:
            text = self.attempt(lambda: self._reduction(1)) if self.random.random() < 0.3 else self.array(2)
        return [f"keep(log, {text if np.ndim(self.value(text)) else f'np.array([{text}])'})"]

    def _name(self):
        text, name = self.array(self.pick(0, 0, 1, 1, 2)), next(self._new_names)
        lines = self._run(f"{name} = {text}")
        self.names.append(name)
        return lines

    def _rename(self):
        name, other = self.random.choice(self.names), self.random.choice(self.names)
        mine, theirs = self.values[name], self.values[other]
        if name != other and (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype):
            return self._run(f"{name}, {other} = {other}, {name}")
        return self._run(f"{name} = {self.twin(name, 1)}")

    def _target(self):
        name = self.pick(*self.names * 3, *_WRITABLE)
        if not self.values[name].flags.writeable:
            raise Unfit
        return name

    def _source(self, name, target):
        """It often overlaps the target."""
        shape = np.shape(self.value(target))

        def draw():
            own = self.view(name)
            return self.pick(
                lambda: own, lambda: f"{own} * 2", lambda: self.operand(1, shape), lambda: self.number(1)
            )()

        def fits(value):
            is_lossy = np.iscomplexobj(value) and not np.iscomplexobj(self.values[name])
            return np.broadcast_shapes(np.shape(value), shape) == shape and not is_lossy

        return self.attempt(draw, fits)

    def _store(self):
        name = self._target()
        target = f"{name}[{self.key(self.values[name].ndim)}]"
        source = self._source(name, target)
        is_call = self.random.random() < 0.2 and np.ndim(self.value(target))
        return self._run(f"assign({target}, {source})" if is_call else f"{target} = {source}")

    def _update(self):
        name = self._target()
        target = self.pick(name, f"{name}[{self.key(self.values[name].ndim)}]")
        source, symbol = self._source(name, target), self.pick("+", "+", "-", "*", "^")
        if not np.ndim(self.value(target)) or not is_exact(self.value(f"{target} * ({source})")):
            raise Unfit
        update = f"{target} {symbol}= {source}"
        return self._run(
            self.pick(*[update] * 4, f"add_twice({target}, {source})", f"np.subtract({source}, {target}, out={target})")
        )

    def _scatter(self):
        name = self._target()
        key = self.fancy_key(name)
        source = self._source(name, target := f"{name}[{key}]")
        lines = [f"{target} = {source}"]
        if ">" in key or "<" in key:
            lines.append(f"{target} += {source}")
        elif ":" not in key and np.can_cast(
            np.result_type(self.values[name], self.value(source)), self.values[name].dtype
        ):
            lines.append(f"np.{self.pick('add', 'maximum')}.at({name}, ({key}), {source})")
        return self._run(self.pick(*lines))

    def _inner(self, *bound):
        """A block, whose new names end with it."""
        outer = len(self.names)
        self.names += bound
        lines = self._block(self.random.randint(1, 2), 0) + self._keep_names(outer)
        del self.names[outer:]
        return [f"    {line}" for line in lines]

    def _branch(self):
        condition = self.pick("flag", "n > 1", f"({self.name()} != 1).all()")
        return [f"if {condition}:", *self._inner(), *(["else:", *self._inner()] if self.random.random() < 0.4 else [])]

    def _loop(self):
        if self.random.random() < 0.7:
            return [f"for _ in range({self.pick('n', 'm', 'm', '2')}):", *self._inner()]
        rows, row = self.array(self.pick(0, 0, 1), lambda x: x.ndim > 1 and len(x)), next(self._new_names)
        self._run(f"{row} = {rows}[0]")
        return [f"for {row} in {rows}:", *self._inner(row)]
