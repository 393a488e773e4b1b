"""`python -m mdajax.main`, the same as `mdajax train`."""

from mdajax.cli.launch import launch

if __name__ == "__main__":
    launch("train")
