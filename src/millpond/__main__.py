"""`python -m millpond`."""

from millpond.cli.main import main

main()
