"""Values that never change, and the cache of what is worked out from them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, NoReturn, TypeVar

set_field = object.__setattr__  # for constructors alone


class Frozen:
    """Its fields are slots, which cannot be set again. `vars(value)` is its cache, and can be thrown away."""

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} never changes, so `{name}` cannot be set")

    __delattr__ = __setattr__


F = TypeVar("F")
T = TypeVar("T")


class derived_property(Generic[F, T]):
    """Like `cached_property`, which before Python 3.12 makes all threads wait on one lock."""

    def __init__(self, function: Callable[[F], T]) -> None:
        self._function, self._key, self.__doc__ = function, function.__name__, function.__doc__

    def __get__(self, value: F, _: object = None) -> T:
        if value is None:  # it is looked up on the class
            return self  # type: ignore[return-value]
        result = value.__dict__[self._key] = self._function(value)
        return result


def derived(function: Callable[[F], T]) -> Callable[[F], T]:
    """Work out a function of a frozen value only once. The result stays in that value's cache."""
    key = function.__name__

    @wraps(function)
    def cached(value: F) -> Any:
        cache = value.__dict__
        if key not in cache:
            cache[key] = function(value)
        return cache[key]

    return cached
