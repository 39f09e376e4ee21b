"""How patches behave beyond what the tests assert: on calls recorded from the tests, and on variations of them."""

from __future__ import annotations

import copy
import inspect
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from .forking import STARTS_PROCESS, Send, in_fork
from .limits import TimeLimit
from .swapping import CannotSwap, Swap, Swapper

_CALLS_OF_FAILING, _CALLS_OF_PASSING, _CALLS_OF_A_TEST = 8, 40, 4
_MAX_INPUTS, _MAX_ITEMS, _MAX_EVENTS, _MAX_SHOWN = 400, 40, 50_000, 300
_CALL_SECONDS, _MAX_SLOW_CALLS = 0.05, 16  # CPU time for one call, and the calls that may use it up
_MAX_FIELDS = 6
_SLOW = "!slow"


class StartsProcess(BaseException):
    """Ends a call that runs another program, whose time no limit here would count."""


class Call(NamedTuple):
    function: FunctionType
    arguments: dict[str, Any]
    failing: bool  # it comes from a failing test
    varied: bool = False


def probe(request: dict[str, Any], swapper: Swapper, items: Any, run: Callable[[str], Any], send: Send) -> None:
    """Send the inputs, and then each program's result for each of them: the old code's first."""
    swaps: list[Swap | None] = []
    regions = []
    for patch in request["patches"]:
        try:
            swaps.append(swapper.prepare(patch))
            regions += [region for region in patch if region["first"] <= region["last"]]
        except (CannotSwap, SyntaxError):
            swaps.append(None)
    edited = {id(function.__code__) for region in regions for function in swapper.live(region)}
    recorder = _Recorder(swapper, edited)
    for names, failing, limit in (
        (request["tests"], True, _CALLS_OF_FAILING),
        (request["guards"], False, _CALLS_OF_PASSING),
    ):
        for name in filter(items.__contains__, names):
            if sum(call.failing == failing for call in recorder.calls.values()) < limit:
                recorder.record(partial(run, name), str(items[name].path), failing)
    recorded = list(recorder.calls.values())
    varied = {_label(other): other for call in recorded for other in _variations(call)}
    calls = [*recorded, *(call for label, call in varied.items() if label not in recorder.calls)][:_MAX_INPUTS]
    send({"probed": {"inputs": [(_label(call), call.failing, call.varied) for call in calls]}})
    nothing = Swap({}, [], [])
    for swap in [nothing, nothing, *swaps]:  # the old code twice, to show which results vary by themselves
        send({"limit": 10.0})
        messages = in_fork(partial(_run_all, swap, calls), lambda _: send({"limit": 10.0})) if swap else []
        results = [message["result"] for message in messages if "result" in message]
        send({"probed": {"results": results and results + [_SLOW] * (len(calls) - len(results))}})


class _Recorder:
    """Copies the arguments of calls to the edited functions, and of the test's own calls that lead to them."""

    def __init__(self, swapper: Swapper, edited: set[int]) -> None:
        self._functions = {id(f.__code__): f for functions in swapper.functions.values() for f in functions}
        self._edited = edited
        self.calls: dict[str, Call] = {}

    def record(self, run: Callable[[], Any], test: str, failing: bool) -> None:
        found: list[Call] = []
        entry: list[Call] = []
        started: set[FrameType] = set()
        left = [_MAX_EVENTS]

        def on_call(frame: FrameType, event: str, argument: Any) -> None:
            left[0] -= 1
            code = frame.f_code
            if left[0] < 0 or len(found) > 50 * _CALLS_OF_A_TEST:
                sys.settrace(None)
            elif id(code) in self._functions and code.co_filename != test and frame not in started:
                from_test = frame.f_back is not None and frame.f_back.f_code.co_filename == test
                if from_test or id(code) in self._edited:
                    started.add(frame)  # a generator's frame is entered again at each item
                    call = self._copy(frame, failing)
                    if from_test:
                        entry[:] = call
                    if id(code) in self._edited:
                        found.extend(entry if from_test else [*entry, *call])
                        entry.clear()

        sys.settrace(on_call)
        try:
            run()
        finally:
            sys.settrace(None)
        new = {_label(call): call for call in found}
        labels = [label for label in new if label not in self.calls]
        for label in labels[-_CALLS_OF_A_TEST:]:  # a failing test's last calls are those that fail
            self.calls[label] = new[label]

    def _copy(self, frame: FrameType, failing: bool) -> list[Call]:
        names = inspect.getargvalues(frame)
        with suppress(Exception):
            arguments = {n: names.locals[n] for n in (*names.args, names.varargs, names.keywords) if n}
            return [Call(self._functions[id(frame.f_code)], copy.deepcopy(arguments), failing)]
        return []


def _variations(call: Call) -> Iterator[Call]:
    for name, value in call.arguments.items():
        for other in _nearby_values(value):
            yield call._replace(arguments={**call.arguments, name: other}, varied=True)


def _nearby_values(value: Any, depth: int = 0) -> list[Any]:
    """Return values of the same type that are close to this one, or at the edges of its range."""
    kind = type(value)
    if kind is bool:
        return [not value]
    if kind in (int, float):
        return [kind(other) for other in (0, 1, value + 1, value - 1, value * 2, -value) if abs(other) < 10**6]
    if kind in (str, bytes):
        return [value[:0], value[1:], value[:-1], value + value, value.swapcase()]
    if kind in (list, tuple):
        firsts = _nearby_values(value[0], depth + 1)[:3] if value and depth < 2 else []
        return [value[:0], value[:1], value[::-1], value + value, *(kind([first, *value[1:]]) for first in firsts)]
    if kind is dict:
        return [{}, dict(islice(value.items(), 1))] if value else []
    base: Any = next((plain for plain in (str, list, dict) if isinstance(value, plain)), None)
    if base and not depth:
        with suppress(Exception):
            return [kind(other) for other in _nearby_values(base(value))]
    return [] if depth else list(_with_other_fields(value))


def _with_other_fields(value: Any) -> Iterator[Any]:
    """Yield copies of an object, each with one number or string in it changed."""
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    for name in [] if callable(value) else [*getattr(value, "__dict__", ()), *slots][:_MAX_FIELDS]:
        with suppress(Exception):
            held = object.__getattribute__(value, name)
            if type(held) in (int, float, str) and held:
                other = copy.copy(value)
                object.__setattr__(other, name, held + (held[-1] if isinstance(held, str) else 1))
                yield other


def _run_all(swap: Swap, calls: list[Call], send: Send) -> None:
    def expire(number: int, frame: Any) -> None:
        raise TimeLimit

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in STARTS_PROCESS:
            raise StartsProcess

    swap.apply()
    sys.addaudithook(audit)
    signal.signal(signal.SIGPROF, expire)
    slow = 0
    for call in calls:
        result = _SLOW
        with suppress(TimeLimit):
            signal.setitimer(signal.ITIMER_PROF, _CALL_SECONDS, _CALL_SECONDS)
            result = _result(call)
            signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)
        send({"result": result, "limit": 1.0})
        slow += result == _SLOW
        if slow > _MAX_SLOW_CALLS:
            break


def _result(call: Call) -> str:
    """Return the value and what became of the arguments, or `!` and the exception's type."""
    try:
        arguments = copy.deepcopy(call.arguments)
        before = _text(arguments)
        names = inspect.signature(call.function, follow_wrapped=False)
        bound = inspect.BoundArguments(names, arguments)
        value = call.function(*bound.args, **bound.kwargs)
        if isinstance(value, Iterator):
            value = list(islice(value, _MAX_ITEMS))
        after = _text(arguments)
        return _text(value) if after == before else f"{_text(value)}, leaving {after}"
    except StartsProcess:
        return "!a run of another program"
    except (Exception, SystemExit) as error:
        return f"!{type(error).__name__}"


def _label(call: Call) -> str:
    return f"{call.function.__qualname__}({', '.join(f'{k}={_text(v)}' for k, v in call.arguments.items())})"


def _text(value: Any, depth: int = 0) -> str:
    """Return a repr that is the same for equal values, and that shows the fields of an object which has none."""
    try:
        if type(value) is dict and depth < 3:
            text = "{" + ", ".join(f"{key!r}: {_text(item, depth + 1)}" for key, item in value.items()) + "}"
        elif type(value).__repr__ is object.__repr__ and depth < 2:
            text = type(value).__name__ + _text(getattr(value, "__dict__", {}), depth + 1)
        else:
            text = repr(value)
    except Exception:
        text = type(value).__name__
    text = re.sub(r" at 0x[0-9a-f]+", "", text)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}... #{hash(text) % 10**6}"
