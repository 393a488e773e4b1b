"""The failures that a user can put right, each told in one line."""

import contextlib
import difflib
import errno
from collections.abc import Callable, Iterable, Iterator, Sequence

#: A full disk, a full quota, and a limit on a file's size.
OUT_OF_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class UserError(ValueError):
    """A setting, file or folder is wrong. The message says what to do about it."""


class RunFailed(UserError):
    """The input was fine, but a run did not finish: it diverged, or a sweep's job failed."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work at a point that it can resume from."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(f"{message} Run the same command to resume.")
        self.signal_number = signal_number


def unknown_name(what: str, name: str, known: Iterable[str], listing: str = "") -> UserError:
    """The error for a name that is not among `known`. `listing` says where to find many."""
    known = list(known)
    choices = listing or f"Choose from: {', '.join(known)}."
    return UserError(f"Unknown {what} {name!r}. {did_you_mean(name, known)}{choices}")


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A question that offers the nearest name, if any is near. `b` is near to `a.b`."""
    known, name = list(known), name.lower()
    leaves = {own.rpartition(".")[2]: own for own in reversed(known)}
    close = difflib.get_close_matches(name, [*known, *leaves], 1, cutoff)
    return (
        f"Did you mean {close[0] if close[0] in known else leaves[close[0]]!r}? " if close else ""
    )


def some_of(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many follow."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]).replace("\n", "\\n") + more


def counted(what: str, names: Sequence[str]) -> list[str]:
    """A notice that counts what was left out and names a few, unless there is nothing."""
    return [f"Left out {what} ({len(names):,}): {some_of(names)}."] if names else []


@contextlib.contextmanager
def reworded(change: Callable[[str], str]) -> Iterator[None]:
    """Passes the message of any UserError through `change`."""
    try:
        yield
    except UserError as error:
        error.args = (change(str(error)),)
        raise


def damaged_file(path: object, cause: object) -> UserError:
    """The error for a file that cannot be read as what it should be."""
    return UserError(f"{path} is damaged or cut off ({cause}). Replace it with a complete copy.")


def missing_extra(purpose: str, extra: str) -> UserError:
    """The error for an optional part that is not installed."""
    return UserError(
        f"{purpose} needs mdajax's {extra!r} extra. Install mdajax again with it, as in:"
        f" pip install '.[{extra}]' in a clone, or pip install 'mdajax[{extra}] @ git+URL'"
    )
