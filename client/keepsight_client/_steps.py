"""The I/O that an operation can request.

An operation is a generator that performs no network or bulk file I/O itself. It yields steps, and `Client` or
`AsyncClient` executes each and sends back its result. So both clients share all of their logic.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Generic, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Send:
    """Send one HTTP request. The result is the `httpx.Response`, or the `httpx.TransportError`.

    Attributes:
        options: The keyword arguments of `httpx.Client.stream`.
        chunks: The request body, if it is read from a file. Iterating over it may block.
        on_chunk_sent: Called after each of `chunks` is sent.
        sink: The file that receives the body of a successful response. Otherwise it is read into memory.
    """

    options: Mapping[str, Any]
    chunks: Iterator[bytes] | None = None
    on_chunk_sent: Callable[[], None] = lambda: None
    sink: IO[bytes] | None = None


@dataclass(frozen=True)
class Sleep:
    """Wait for `seconds`."""

    seconds: float


@dataclass(frozen=True)
class BlockingCall:
    """Call `function`, outside the event loop if there is one."""

    function: Callable[[], object]


Step = Send | Sleep | BlockingCall
Operation = Generator[Step, Any, Result]


@dataclass(frozen=True)
class Page(Generic[Result]):
    """Some `items` of a list, and the operation that fetches the next page, unless this is the last."""

    items: Sequence[Result]
    next_operation: "Operation[Page[Result]] | None"
