"""Forwards `python -m seqwire_server`, and the script that release 0.1.0 installed."""

from seqwire_cli.main import main

if __name__ == "__main__":
    main()
