"""The optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this part of spdict needs {error.name}: in a clone of spdict,"
            f' run pip install ".[{extra}]"',
            name=error.name,
        ) from error
