"""A characteristic function as data: a list of arithmetic steps, with its derivatives.

The function is called once on symbols that record what is done to them. The record pickles,
compares by value and is an input of the kernel, so a new model needs no compilation.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from calib.runtime import InputError

ADD, SUBTRACT, MULTIPLY, DIVIDE, EXP, EXPM1, LOG, LOG1P, SQRT, SHORTFALL = range(10)
CONSTANT, PARAMETER, MATURITY, FREQUENCY = range(10, 14)

_NUMPY: tuple[Callable[..., Any], ...] = (
    *(np.add, np.subtract, np.multiply, np.divide, np.exp, np.expm1, np.log, np.log1p, np.sqrt),
    lambda z: np.abs(z) - np.real(z),
)
_MAX_WHOLE_POWER = 16


class Step(NamedTuple):
    """An operation on the results of earlier steps. A parameter's `value` is its position."""

    code: int
    operands: tuple[int, ...] = ()
    value: complex = 0j


class Formula(NamedTuple):
    """Steps in four stages: the value's that are free of u, its others, and the gradient's alike.

    Attributes
    ----------
    ends
        Where each stage ends.
    outputs
        The steps that hold log φ, its headroom (see `_headroom`), and each derivative of log φ.
    """

    steps: tuple[Step, ...]
    ends: tuple[int, ...]
    outputs: tuple[int, ...]

    def evaluate(self, u: Any, t: Any, parameters: Sequence[Any]) -> Any:
        """log φ in NumPy. The arguments broadcast."""
        results: list[Any] = []
        for code, operands, value in self.steps[: self.ends[1]]:
            if operands:
                result = _NUMPY[code](*(results[i] for i in operands))
            elif code == PARAMETER:
                result = parameters[int(value.real)]
            else:
                result = {CONSTANT: value, MATURITY: t, FREQUENCY: u}[code]
            results.append(np.asarray(result, dtype=complex))
        return results[self.outputs[0]]


class _Record:
    """The steps so far. None is recorded twice, and those on constants are done at once."""

    def __init__(self) -> None:
        self.symbols: dict[Step, Symbol] = {}

    def add(self, code: int, *operands: "Symbol", value: complex = 0j) -> "Symbol":
        step = Step(code, tuple(operand.index for operand in operands), complex(value))
        return self.symbols.setdefault(step, Symbol(self, len(self.symbols), step, operands))

    def symbol(self, value: Any) -> "Symbol":
        return value if isinstance(value, Symbol) else self.add(CONSTANT, value=value)

    def apply(self, code: int, *arguments: Any) -> "Symbol":
        operands = [self.symbol(argument) for argument in arguments]
        known = [x.step.value if x.step.code == CONSTANT else None for x in operands]
        if None not in known:
            return self.symbol(_NUMPY[code](*known))
        # Dropping zeros also removes the 0/0 that stochastic-volatility models have at u = −i.
        if (code == MULTIPLY and 0 in known) or (code == DIVIDE and known[0] == 0):
            return self.symbol(0)
        neutral = 0 if code in (ADD, SUBTRACT) else 1
        if known[-1] == neutral:
            return operands[0]
        if known[0] == neutral and code in (ADD, MULTIPLY):
            return operands[1]
        return self.add(code, *operands)


def _binary(code: int) -> tuple[Any, Any]:
    return (
        lambda self, other: self.record.apply(code, self, other),
        lambda self, other: self.record.apply(code, other, self),
    )


class Symbol:
    """A complex number that is not known yet."""

    def __init__(
        self, record: _Record, index: int, step: Step, operands: tuple["Symbol", ...]
    ) -> None:
        self.record, self.index, self.step, self.operands = record, index, step, operands
        self.varies: bool = step.code == FREQUENCY or any(x.varies for x in operands)

    __add__, __radd__ = _binary(ADD)
    __sub__, __rsub__ = _binary(SUBTRACT)
    __mul__, __rmul__ = _binary(MULTIPLY)
    __truediv__, __rtruediv__ = _binary(DIVIDE)

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __pow__(self, power: Any) -> Any:
        if isinstance(power, Symbol) or power not in np.arange(-_MAX_WHOLE_POWER, _MAX_WHOLE_POWER):
            half = not isinstance(power, Symbol) and power == 0.5
            return np.sqrt(self) if half else np.exp(power * np.log(self))
        if power < 0:
            return 1 / self**-power
        return self ** (power - 1) * self if power else self.record.symbol(1)

    def __rpow__(self, base: Any) -> Any:
        return np.exp(self * np.log(self.record.symbol(base)))

    def _refuse(self, *_: Any) -> Any:
        raise InputError(
            "A characteristic function must be one formula: it cannot compare or branch on its "
            "arguments, or take their absolute values, real parts or floats. If it imports "
            "`math` or `cmath`, do so outside it."
        )

    __bool__ = __float__ = __complex__ = __abs__ = conjugate = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    real = imag = property(_refuse)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Any:
        if ufunc in _NUMPY:
            return self.record.apply(_NUMPY.index(ufunc), *inputs)
        if ufunc.__name__ not in _DERIVED:
            raise InputError(
                f"A characteristic function cannot use {ufunc.__name__}. "
                f"It can use arithmetic and {', '.join(FUNCTIONS)}."
            )
        first, *others = inputs
        return _DERIVED[ufunc.__name__](self.record.symbol(first), *others)


def _gamma(z: Any) -> Any:
    """Stirling's series at z + 20, which holds 12 digits for z > −10."""
    x = z + 20
    series = sum(
        c / x ** (2 * k + 1) for k, c in enumerate([1 / 12, -1 / 360, 1 / 1260, -1 / 1680])
    )
    value = np.sqrt(2 * np.pi) * np.exp((x - 0.5) * np.log(x) - x + series)
    for shift in range(20):
        value = value / (z + shift)
    return value


_DERIVED: dict[str, Callable[..., Any]] = {
    "negative": operator.neg,
    "power": operator.pow,
    "square": lambda z: z * z,
    "sinh": lambda z: (np.expm1(z) - np.expm1(-z)) * 0.5,
    "cosh": lambda z: (np.exp(z) + np.exp(-z)) * 0.5,
    "tanh": lambda z: -np.expm1(-2 * z) / (2 + np.expm1(-2 * z)),
    "sin": lambda z: np.sinh(1j * z) * -1j,
    "cos": lambda z: np.cosh(1j * z),
    "tan": lambda z: np.tanh(1j * z) * -1j,
    "gamma": _gamma,
}
FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", *list(_DERIVED)[3:])

# Each operand's share of the derivative `d` of a result `y`.
_CHAIN_RULE: dict[int, Callable[..., tuple[Any, ...]]] = {
    ADD: lambda d, y, a, b: (d, d),
    SUBTRACT: lambda d, y, a, b: (d, -d),
    MULTIPLY: lambda d, y, a, b: (d * b, d * a),
    DIVIDE: lambda d, y, a, b: (d / b, -(d / b * y)),
    EXP: lambda d, y, a: (d * y,),
    EXPM1: lambda d, y, a: (d * (y + 1),),
    LOG: lambda d, y, a: (d / a,),
    LOG1P: lambda d, y, a: (d / (a + 1),),
    SQRT: lambda d, y, a: (d * 0.5 / y,),
}


def _ancestors(results: Sequence[Symbol]) -> list[Symbol]:
    """The symbols that `results` need, themselves included, in the order of their making."""
    symbols = list(results[0].record.symbols.values())
    needed = {result.index for result in results}
    for symbol in reversed(symbols):
        if symbol.index in needed:
            needed.update(symbol.step.operands)
    return [symbols[index] for index in sorted(needed)]


def _gradient(result: Symbol, parameters: Sequence[Symbol]) -> list[Symbol]:
    zero = result.record.symbol(0)
    slopes = {result.index: result.record.symbol(1)}
    for symbol in reversed(_ancestors([result])):
        if symbol.operands:
            shares = _CHAIN_RULE[symbol.step.code](slopes[symbol.index], symbol, *symbol.operands)
            for operand, share in zip(symbol.operands, shares, strict=True):
                slopes[operand.index] = slopes.get(operand.index, zero) + share
    return [slopes.get(parameter.index, zero) for parameter in parameters]


def _headroom(term: Symbol, factor: Any = 1) -> Iterator[Symbol]:
    """How far each summand c exp(w(u)) of log φ, with a rational w, is below its modulus.

    Jumps of nearly one size make such a term circle, so that |φ| dies away and comes back.
    With these added, log |φ| has an upper bound that does not.
    """
    if not term.varies:
        return
    code, operands = term.step.code, term.operands
    if code in (EXP, EXPM1):
        if not any(x.varies and EXP <= x.step.code <= SQRT for x in _ancestors(operands)):
            yield term.record.apply(SHORTFALL, factor * (term + int(code == EXPM1)))
    elif code in (ADD, SUBTRACT):
        yield from _headroom(operands[0], factor)
        yield from _headroom(operands[1], factor if code == ADD else -factor)
    elif code in (MULTIPLY, DIVIDE) and not operands[1].varies:
        yield from _headroom(operands[0], term.record.apply(code, factor, operands[1]))
    elif code == MULTIPLY and not operands[0].varies:
        yield from _headroom(operands[1], factor * operands[0])


def trace(function: Callable[..., Any], names: Sequence[str]) -> Formula:
    """The formula of ``function(u, t, **parameters)``, with the drift that makes a martingale."""
    record = _Record()
    u, t = record.add(FREQUENCY), record.add(MATURITY)
    parameters = [record.add(PARAMETER, value=position) for position in range(len(names))]
    named = dict(zip(names, parameters, strict=True))
    result = function(u, t, **named) - u * (1j * function(record.symbol(-1j), t, **named))
    values = [result, record.symbol(sum(_headroom(result)))]
    outputs = values + _gradient(result, parameters)

    for_values = {symbol.index for symbol in _ancestors(values)}
    stages: list[list[Symbol]] = [[], [], [], []]
    for symbol in _ancestors(outputs):
        stages[2 * (symbol.index not in for_values) + symbol.varies].append(symbol)
    ordered = [symbol for stage in stages for symbol in stage]
    place = {symbol.index: position for position, symbol in enumerate(ordered)}
    return Formula(
        tuple(x.step._replace(operands=tuple(place[i] for i in x.step.operands)) for x in ordered),
        tuple(np.cumsum([len(stage) for stage in stages]).tolist()),
        tuple(place[output.index] for output in outputs),
    )
