"""Cursor pagination: the query parameters of lists, and the link to the next page."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query
from starlette.requests import Request

from service import replies

MAX_LIST_PAGE_SIZE = 1000

PageSize = Annotated[int, Query(ge=1, description="The maximum number of items in a page.")]
ListCursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,15}$", description="A page's `next_cursor`.")]


def link_next_page(request: Request, root_path: str, cursor: object) -> replies.Paged:
    """Return the link that repeats `request` under `root_path` from `cursor`, which is None at the end."""
    if cursor is None:
        return replies.Paged(next=None, next_cursor=None)
    query = urlencode({**request.query_params, "cursor": cursor})
    return replies.Paged(next=f"{root_path}{request.scope['path']}?{query}", next_cursor=str(cursor))
