"""`python -m mdajax.main`, the same as `mdajax train`."""

import sys

from mdajax.cli.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
