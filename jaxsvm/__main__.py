"""`python -m jaxsvm` is the `jaxsvm` command."""

import sys

from jaxsvm.cli import main

if __name__ == "__main__":
    sys.exit(main())
