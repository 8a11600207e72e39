"""Wraps llvmlite in just enough of a language for the kernel to read like Python."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from llvmlite import binding, ir

BYTE, WORD, INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
# llvmlite 0.44 reads only typed pointers. Later versions read them too, and drop the casts.
POINTER = BYTE.as_pointer()
_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "icmp_signed": "fcmp_ordered"}
_CACHE_LINE = 64


def _operator(instruction: str, *predicate: str) -> Callable[[Value, Value | int], Value]:
    """Return a method that emits an instruction, or its form for floats."""

    def apply(self: Value, other: Value | int) -> Value:
        is_float = getattr(self.raw.type, "element", self.raw.type) in (FLOAT, DOUBLE)
        name = _ON_FLOATS.get(instruction, instruction) if is_float else instruction
        operand = other.raw if isinstance(other, Value) else self.raw.type(other)
        return Value(self.builder, getattr(self.builder, name)(*predicate, self.raw, operand))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """Stands for a scalar or a vector in generated code. Its operators emit instructions."""

    builder: Any
    raw: Any

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __truediv__ = _operator("fdiv")
    __and__ = _operator("and_")
    __xor__ = _operator("xor")
    __rshift__ = _operator("lshr")
    __gt__ = _operator("icmp_signed", ">")
    __ge__ = _operator("icmp_signed", ">=")
    equals = _operator("icmp_signed", "==")

    def choose(self, if_true: Value, if_false: Value) -> Value:
        """Select between two values by this condition, without a branch."""
        return self._emit("select", if_true.raw, if_false.raw)

    def to(self, kind: Any) -> Value:
        """Widen without a sign, or narrow. For a vector, `kind` is the elements' new type."""
        own, whole = self.raw.type, kind
        if isinstance(own, ir.VectorType):
            own, whole = own.element, ir.VectorType(kind, own.count)
        if kind in (FLOAT, DOUBLE):
            return self._emit("fpext" if kind == DOUBLE else "fptrunc", whole)
        return self._emit("zext" if kind.width > own.width else "trunc", whole)

    def repeated(self, count: int) -> Value:
        """Broadcast a scalar to a vector of `count` elements."""
        vector = ir.VectorType(self.raw.type, count)(ir.Undefined)
        first = self.builder.insert_element(vector, self.raw, WORD(0))
        everywhere = ir.VectorType(WORD, count)(None)
        return Value(self.builder, self.builder.shuffle_vector(first, vector, everywhere))

    def as_bytes(self) -> Value:
        """Reinterpret a vector of integers as a vector of bytes."""
        count = self.raw.type.count * self.raw.type.element.width // 8
        return self._emit("bitcast", ir.VectorType(BYTE, count))

    def count_true(self) -> Value:
        """Count the true elements of a vector of conditions."""
        return self._emit("bitcast", ir.IntType(self.raw.type.count)).to(INDEX)._emit("ctpop")

    def _emit(self, instruction: str, *operands: Any) -> Value:
        return Value(self.builder, getattr(self.builder, instruction)(self.raw, *operands))


@dataclass(frozen=True)
class Array:
    """Points to typed memory. Index it for one element, or with `[start, count]` for a vector."""

    address: Value
    kind: Any

    def __add__(self, offset: Value | int) -> Array:
        builder = self.address.builder
        index = offset.to(INDEX).raw if isinstance(offset, Value) else INDEX(offset)
        moved = builder.gep(self._pointer_to(self.kind), [index], inbounds=True)
        return Array(Value(builder, builder.bitcast(moved, POINTER)), self.kind)

    def __getitem__(self, place: Value | int | tuple[Value | int, int]) -> Value:
        start, count = place if isinstance(place, tuple) else (place, None)
        kind = ir.VectorType(self.kind, count) if count else self.kind
        builder = self.address.builder
        return Value(builder, builder.load((self + start)._pointer_to(kind), align=1))

    def __setitem__(self, start: Value | int, value: Value) -> None:
        self.address.builder.store(value.raw, (self + start)._pointer_to(value.raw.type), align=1)

    def _pointer_to(self, kind: Any) -> Any:
        return self.address.builder.bitcast(self.address.raw, kind.as_pointer())

    def prefetch(self, start: Value, count: int) -> None:
        """Have these elements brought to the second cache. They need not exist."""
        builder = self.address.builder
        signature = ir.FunctionType(ir.VoidType(), [POINTER, WORD, WORD, WORD])
        intrinsic = builder.module.declare_intrinsic("llvm.prefetch", [POINTER], signature)
        size = 8 if self.kind in (DOUBLE, INDEX) else 4
        for offset in range(0, count * size, _CACHE_LINE):
            line = builder.gep(self.address.raw, [(start * size + offset).raw])
            builder.call(intrinsic, [line, WORD(0), WORD(2), WORD(1)])

    def of(self, kind: Any) -> Array:
        """View the same memory as elements of another type."""
        return Array(self.address, kind)

    def record(self, number: Value, fields: Sequence[str]) -> SimpleNamespace:
        """Load the fields of one record. Words become indices."""
        start, kind = (
            self + number.to(INDEX) * len(fields),
            INDEX if self.kind == WORD else self.kind,
        )
        return SimpleNamespace(**{name: start[i].to(kind) for i, name in enumerate(fields)})


class Variable:
    """Holds a value that generated code can change, in a stack slot."""

    def __init__(self, function: Function, initial: Value) -> None:
        self._cell = function.local(initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        """Load the current value. Assigning to it stores a new one."""
        return self._cell[0]

    @value.setter
    def value(self, value: Value) -> None:
        self._cell[0] = value


class Function:
    """Builds an LLVM function. Its arguments are integers, then arrays that do not overlap."""

    def __init__(self, integers: Sequence[str], arrays: dict[str, Any]) -> None:
        kinds = [INDEX] * len(integers) + [POINTER] * len(arrays)
        self._function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), kinds), "kernel")
        self._locals = ir.IRBuilder(self._function.append_basic_block())
        self._builder = ir.IRBuilder(self._function.append_basic_block())
        self.args = SimpleNamespace()
        for name, raw in zip([*integers, *arrays], self._function.args, strict=True):
            value = Value(self._builder, raw)
            if name in arrays:
                raw.add_attribute("noalias")
            setattr(self.args, name, Array(value, arrays[name]) if name in arrays else value)

    def constant(self, value: Any, kind: Any = INDEX) -> Value:
        """Return a constant of an LLVM type."""
        return Value(self._builder, kind(value))

    def sequence(self, count: int, kind: Any) -> Value:
        """Return the vector of 0, 1, 2 and so on."""
        return self.constant(list(range(count)), ir.VectorType(kind, count))

    def local(self, kind: Any, count: int = 1) -> Array:
        """Allocate an array on the stack, aligned to a cache line."""
        cell = self._locals.alloca(kind, count)
        cell.align = _CACHE_LINE
        return Array(Value(self._builder, self._locals.bitcast(cell, POINTER)), kind)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        """Return a context whose code runs only if the condition holds."""
        block: AbstractContextManager[Any] = self._builder.if_then(condition.raw)
        return block

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Emit the context's code as the body of a while loop."""
        test, body, after = (self._function.append_basic_block() for _ in range(3))
        self._builder.branch(test)
        self._builder.position_at_end(test)
        self._builder.cbranch(condition().raw, body, after)
        self._builder.position_at_end(body)
        yield
        self._builder.branch(test)
        self._builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Emit the context's code as the body of a counted loop, and yield the counter."""
        first, end = (x if isinstance(x, Value) else self.constant(x) for x in (start, stop))
        counter = Variable(self, first)
        with self.repeat_while(lambda: end > counter.value):
            yield counter.value
            counter.value += step

    @contextmanager
    def unrolled_loop(self, stop: Value, count: int) -> Iterator[list[Value]]:
        """Do as `loop` from 0, yielding `count` counters at a time. The last may pass `stop`."""
        with self.loop(0, stop, count) as first:
            yield [first + offset for offset in range(count)]

    def compile(self, cpu: str | None = None) -> Compiled:
        """Compile for `cpu`, or else for this one."""
        self._locals.branch(self._function.blocks[1])
        self._builder.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(
            cpu=cpu or binding.get_host_cpu_name(),
            features="" if cpu else binding.get_host_cpu_features().flatten(),
            opt=2,
            jit=True,
        )
        context = binding.create_context()
        module = binding.parse_assembly(str(self._function.module), context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return Compiled(engine, list(vars(self.args)))


class Compiled:
    """Calls a compiled function with its integers and its arrays' addresses, by name."""

    def __init__(self, engine: Any, names: Sequence[str]) -> None:
        self._engine, self._names = engine, names  # The engine owns the code.
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(names))
        self._function = signature(engine.get_function_address("kernel"))

    def __call__(self, arguments: Mapping[str, int]) -> None:
        """Run the function, without holding the GIL."""
        self._function(*[arguments[name] for name in self._names])
