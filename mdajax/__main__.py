"""`python -m mdajax COMMAND`."""

from mdajax.cli.launch import launch

if __name__ == "__main__":
    launch()
