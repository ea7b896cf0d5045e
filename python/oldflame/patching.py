"""Changes the functions of a host's Python package."""

import functools
from collections.abc import Callable
from typing import Any


def replaces(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function with one that takes the original as its first argument."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            return replacement(original, *arguments, **options)

        is_static = isinstance(vars(owner).get(name), staticmethod | classmethod)
        setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)

    return install
