"""Chooses the command, and turns its outcome into an exit code."""

import signal
from collections.abc import Sequence

import jax

import mdajax
from mdajax.cli import evaluate, export, predict, preview, sweep, train
from mdajax.cli.process import prepare_process
from mdajax.console import say
from mdajax.errors import OUT_OF_ROOM, Interrupted, RunFailed, UserError, unknown_name

_COMMANDS = {
    "train": train,
    "predict": predict,
    "evaluate": evaluate,
    "export": export,
    "preview": preview,
    "sweep": sweep,
}


def main(arguments: Sequence[str]) -> int:
    """Returns 0 on success, 2 for bad input, 1 for a failure and 128 + n after signal n."""
    prepare_process()
    try:
        _dispatch(*arguments)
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
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        return _fail(
            "Error: Out of memory. Raise micro_batches, or use a smaller batch_size or model.", 1
        )
    return 0


def _dispatch(command: str = "--help", *arguments: str) -> None:
    if command in ("-h", "--help"):
        say("usage: mdajax COMMAND [--help] ...\n")
        for name, module in _COMMANDS.items():
            say(f"  {name:10}{module.__doc__}")
    elif command == "--version":
        say(mdajax.__version__)
    elif command in _COMMANDS:
        _COMMANDS[command].run(arguments)
    else:
        raise unknown_name("command", command, _COMMANDS)


def _fail(message: str, code: int) -> int:
    say(message.replace("\n", " "), "stderr")
    return code
