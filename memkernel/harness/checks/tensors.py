"""The judge's own copies of tensors, held as bytes so that it needs no torch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from memkernel.harness.sandbox.process import Process, tampering
from memkernel.harness.sandbox.wire import KernelError, Message, span

Array = NDArray[Any]


@dataclass(frozen=True)
class Layout:
    """A tensor in another process."""

    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    address: int

    @classmethod
    def all_in(cls, reply: Message) -> list[Self]:
        try:
            layouts = [
                cls(str(t["dtype"]), tuple(t["shape"]), tuple(t["stride"]), t["address"])
                for t in reply["tensors"]
            ]
        except (KeyError, TypeError):
            raise tampering() from None
        for layout in layouts:
            numbers = (*layout.shape, *layout.stride, layout.address)
            sound = all(type(number) is int and 0 <= number < 2**62 for number in numbers)
            if not sound or len(layout.shape) != len(layout.stride):
                raise tampering()
        return layouts

    @property
    def stored(self) -> np.dtype[Any]:
        try:
            return np.dtype("uint16" if self.dtype == "bfloat16" else self.dtype)
        except TypeError:
            reason = f"tensors of {self.dtype} cannot be compared"
            raise KernelError("unsupported", "dtype", reason) from None

    @property
    def size(self) -> int:
        return span(self.shape, self.stride) * self.stored.itemsize

    def numbers(self, stored: Array) -> Array:
        if self.dtype == "bfloat16":
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored

    def read(self, process: Process) -> "Tensor":
        if self.size > process.cell.memory:
            raise tampering()
        return Tensor(self, process.read(np.array([self.address]), self.size))

    def sample(self, process: Process, spots: Array) -> Array:
        """The elements at the given places of the flattened tensor."""
        offsets = np.zeros(len(spots), np.int64)
        if self.shape and len(spots):
            offsets = np.sum(np.transpose(np.unravel_index(spots, self.shape)) * self.stride, 1)
        width = self.stored.itemsize
        data = process.read(self.address + offsets * width, width * bool(len(spots)))
        return self.numbers(data.view(self.stored))


@dataclass(frozen=True)
class Tensor:
    layout: Layout
    data: NDArray[np.uint8]

    def flat(self) -> Array:
        layout, width = self.layout, self.layout.stored.itemsize
        strides = [step * width for step in layout.stride]
        array: Array = np.ndarray(layout.shape, layout.stored, self.data, strides=strides)
        return layout.numbers(array.reshape(-1))

    def same_bytes(self, other: "Tensor") -> bool:
        width = "u8" if len(self.data) % 8 == 0 == len(other.data) % 8 else "u1"
        return np.array_equal(self.data.view(width), other.data.view(width))


@dataclass(frozen=True)
class Bundle:
    """A nest of arguments, and the tensors in it."""

    tree: Any
    tensors: list[Tensor]

    @classmethod
    def read(cls, process: Process, reply: Message) -> Self:
        return cls(reply["tree"], [layout.read(process) for layout in Layout.all_in(reply)])

    def outline(self) -> Message:
        layouts = (tensor.layout for tensor in self.tensors)
        tensors = [{"dtype": t.dtype, "shape": t.shape, "stride": t.stride} for t in layouts]
        return {"tree": self.tree, "tensors": tensors}
