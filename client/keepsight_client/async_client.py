"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import closing
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, cast

import httpx

from ._operations import Operations
from ._requests import Connection
from ._steps import Operation, Page, Result, Send, Sleep

Parameters = ParamSpec("Parameters")


def _wrap_call(
    method: Callable[Concatenate[Operations, Parameters], Operation[Result]],
) -> Callable[Concatenate["AsyncClient", Parameters], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def call(client: "AsyncClient", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return await client._run_operation(method(client._operations, *args, **kwargs))

    return call


def _wrap_iterator(
    method: Callable[Concatenate[Operations, Parameters], Operation[Page[Result]]],
) -> Callable[Concatenate["AsyncClient", Parameters], AsyncIterator[Result]]:
    @wraps(method)
    async def iterate(
        client: "AsyncClient", /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> AsyncIterator[Result]:
        operation: Operation[Page[Result]] | None = method(client._operations, *args, **kwargs)
        while operation:
            page = await client._run_operation(operation)
            for item in page.items:
                yield item
            operation = page.next_operation

    return iterate


class AsyncClient:
    """`Client` for asyncio, with the same parameters. Files are read and written outside the event loop."""

    def __init__(
        self, url: str = "http://localhost:8000", key: str | None = None, *, retry_seconds: float = 30
    ) -> None:
        connection = Connection(url, key, retry_seconds)
        self._operations = Operations(connection)
        self._http = httpx.AsyncClient(**connection.httpx_options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections."""
        await self._http.aclose()

    upload = _wrap_call(Operations.upload)
    submit = _wrap_call(Operations.submit)
    job = _wrap_call(Operations.job)
    wait = _wrap_call(Operations.wait)
    rows = _wrap_iterator(Operations.rows)
    export = _wrap_call(Operations.export)
    overlay = _wrap_call(Operations.overlay)
    dataset = _wrap_call(Operations.dataset)
    picture = _wrap_call(Operations.picture)
    segment = _wrap_call(Operations.segment)
    jobs = _wrap_iterator(Operations.jobs)
    video = _wrap_call(Operations.video)
    videos = _wrap_iterator(Operations.videos)
    profiles = _wrap_call(Operations.profiles)
    cancel = _wrap_call(Operations.cancel)
    delete = _wrap_call(Operations.delete)
    delete_video = _wrap_call(Operations.delete_video)

    async def _run_operation(self, operation: Operation[Result]) -> Result:
        with closing(operation):
            result = None
            while True:
                try:
                    step = operation.send(result)
                except StopIteration as stop:
                    return cast(Result, stop.value)
                result = None
                if isinstance(step, Send):
                    result = await self._send_request(step)
                elif isinstance(step, Sleep):
                    await asyncio.sleep(step.seconds)
                else:
                    await asyncio.to_thread(step.function)

    async def _send_request(self, step: Send) -> httpx.Response | httpx.TransportError:
        async def iterate_body(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
            while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
                yield chunk
                step.on_chunk_sent()

        options = {**step.options, "content": iterate_body(step.chunks)} if step.chunks else step.options
        try:
            async with self._http.stream(**options) as response:
                if step.sink and response.is_success:
                    async for chunk in response.aiter_bytes():
                        await asyncio.to_thread(step.sink.write, chunk)
                else:
                    await response.aread()
                return response
        except httpx.TransportError as error:
            return error
