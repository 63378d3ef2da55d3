"""Immutable objects, and the caching of values that are computed from them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, NoReturn, TypeVar

set_field = object.__setattr__  # for constructors alone


class Frozen:
    """An immutable object. Its fields are slots, and its `__dict__` is only a cache, which may be cleared."""

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} never changes, so `{name}` cannot be set")

    __delattr__ = __setattr__


F = TypeVar("F")
T = TypeVar("T")


class memoized_property(Generic[F, T]):
    """Like `cached_property`, which before Python 3.12 makes all threads wait on one lock."""

    def __init__(self, function: Callable[[F], T]) -> None:
        self._function = function
        self._key = function.__name__
        self.__doc__ = function.__doc__

    def __get__(self, value: F, _: object = None) -> T:
        if value is None:  # it is looked up on the class
            return self  # type: ignore[return-value]
        result = value.__dict__[self._key] = self._function(value)
        return result


def memoized(function: Callable[[F], T]) -> Callable[[F], T]:
    """Cache a function of one `Frozen` object on that object, so that the result is freed with it."""
    key = function.__name__

    @wraps(function)
    def cached(value: F) -> Any:
        cache = value.__dict__
        if key not in cache:
            cache[key] = function(value)
        return cache[key]

    return cached
