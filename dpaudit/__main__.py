"""Entry point for `python -m dpaudit`."""

from dpaudit.cli import main

if __name__ == "__main__":
    main(prog_name="dpaudit")
