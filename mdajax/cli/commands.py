"""Chooses the command, and turns its outcome into an exit code.

A command's module has `parse` and `run`. Only `run` may import JAX, so that help comes at once.
"""

import importlib
import signal
from collections.abc import Sequence
from types import ModuleType

import mdajax
from mdajax.cli import finished
from mdajax.console import say
from mdajax.errors import OUT_OF_ROOM, Interrupted, RunFailed, UserError, unknown_name

COMMANDS = "train", "predict", "evaluate", "export", "preview", "sweep", "check"

_INTRODUCTION = """\
usage: mdajax COMMAND [--help] ...

Train image classifiers, on your own photos or with several augmentations at once.

examples:
  mdajax train photos --workdir=out       photos/ has a folder for each class
  mdajax predict --model=out new_photos/
  mdajax train --config=quickstart        the method, on data that is included

commands:"""


def main(arguments: Sequence[str], *, is_own_process: bool = False) -> int:
    """Returns 0 on success, 2 for bad input, 1 for a failure and 128 + n after signal n."""
    try:
        _dispatch(*arguments, is_own_process=is_own_process)
    except Interrupted as stop:
        return _fail(str(stop), 128 + stop.signal_number)
    except KeyboardInterrupt:
        return _fail("Interrupted. Run the same command to go on.", 128 + signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        return 1
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        advice = " Make room, and run the same command to go on." * (error.errno in OUT_OF_ROOM)
        return _fail(f"Error: {cause}.{advice}", 1)
    except RunFailed as error:
        return _fail(f"Error: {error}", 1)
    except UserError as error:
        return _fail(f"Error: {error}", 2)
    except (MemoryError, RuntimeError) as error:  # JAX's errors are of the second kind.
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        return _fail(
            "Error: Out of memory. Raise micro_batches, or use a smaller batch_size or model.", 1
        )
    return 0


def module_of(command: str) -> ModuleType:
    if command not in COMMANDS:
        raise unknown_name("command", command, COMMANDS)
    return importlib.import_module(f"mdajax.cli.{command}")


def _dispatch(command: str = "--help", *arguments: str, is_own_process: bool) -> None:
    if command in ("-h", "--help", "help"):
        say("\n".join([_INTRODUCTION, *(f"  {c:10}{module_of(c).__doc__}" for c in COMMANDS)]))
    elif command == "--version":
        say(mdajax.__version__)
    else:
        flags = module_of(command).parse(arguments)
        flags.is_own_process = is_own_process
        if command == "train" and (summary := finished.recall(flags)):
            return say(summary)
        if is_own_process:
            importlib.import_module("mdajax.cli.process").prepare_process()
        module_of(command).run(flags)
    return None


def _fail(message: str, code: int) -> int:
    say(message.replace("\n", " "), "stderr")
    return code
