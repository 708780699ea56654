"""The blocking client."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import wraps
from typing import Concatenate, ParamSpec, Self, cast

import httpx

from ._operations import Operations
from ._requests import Connection
from ._steps import Operation, Page, Result, Send, Sleep

Parameters = ParamSpec("Parameters")


def _wrap_call(
    method: Callable[Concatenate[Operations, Parameters], Operation[Result]],
) -> Callable[Concatenate["Client", Parameters], Result]:
    @wraps(method)
    def call(client: "Client", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return client._run_operation(method(client._operations, *args, **kwargs))

    return call


def _wrap_iterator(
    method: Callable[Concatenate[Operations, Parameters], Operation[Page[Result]]],
) -> Callable[Concatenate["Client", Parameters], Iterator[Result]]:
    @wraps(method)
    def iterate(client: "Client", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Iterator[Result]:
        operation: Operation[Page[Result]] | None = method(client._operations, *args, **kwargs)
        while operation:
            page = client._run_operation(operation)
            yield from page.items
            operation = page.next_operation

    return iterate


class Client:
    """A client for the service at `url`, with the API key `key`. Threads may share it.

    A call is retried for `retry_seconds` while the service is unreachable or busy.
    """

    def __init__(
        self, url: str = "http://localhost:8000", key: str | None = None, *, retry_seconds: float = 30
    ) -> None:
        connection = Connection(url, key, retry_seconds)
        self._operations = Operations(connection)
        self._http = httpx.Client(**connection.httpx_options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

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

    def _run_operation(self, operation: Operation[Result]) -> Result:
        with closing(operation):
            result = None
            while True:
                try:
                    step = operation.send(result)
                except StopIteration as stop:
                    return cast(Result, stop.value)
                result = None
                if isinstance(step, Send):
                    result = self._send_request(step)
                elif isinstance(step, Sleep):
                    time.sleep(step.seconds)
                else:
                    step.function()

    def _send_request(self, step: Send) -> httpx.Response | httpx.TransportError:
        def iterate_body(chunks: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                yield chunk
                step.on_chunk_sent()

        options = {**step.options, "content": iterate_body(step.chunks)} if step.chunks else step.options
        try:
            with self._http.stream(**options) as response:
                if step.sink and response.is_success:
                    step.sink.writelines(response.iter_bytes())
                else:
                    response.read()
                return response
        except httpx.TransportError as error:
            return error
