"""`python -m jaxsvm` is the `jaxsvm` command."""

from jaxsvm.cli import run_and_exit

if __name__ == "__main__":
    run_and_exit()
