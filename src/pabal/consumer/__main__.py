import sys

from pabal.consumer.commands.cli import main

if __name__ == "__main__":
    sys.exit(main())
