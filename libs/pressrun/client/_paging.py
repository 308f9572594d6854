"""Lists, which the API gives a page at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from copy import copy
from typing import Any


def paged(method: Callable[[Any], Any], request: Any) -> Iterator[Any]:
    """The items of every page: `paged(stub.ListViews, ListViewsRequest())`."""
    request = copy(request)
    while True:
        page = method(request)
        yield from _items(page)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


async def async_paged(method: Callable[[Any], Awaitable[Any]], request: Any) -> AsyncIterator[Any]:
    """`paged`, for a stub on the channel of an `AsyncClient`."""
    request = copy(request)
    while True:
        page = await method(request)
        for item in _items(page):
            yield item
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _items(page: Any) -> Iterable[Any]:
    items: Iterable[Any] = getattr(page, page.DESCRIPTOR.fields_by_number[1].name)
    return items
