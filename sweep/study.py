"""`python -m sweep.study`."""

import sys

from sweep.common.shadowing import exit_if_shadowed

if __name__ == "__main__":
    exit_if_shadowed()
    from sweep.cli import main

    main(["study", *sys.argv[1:]])
