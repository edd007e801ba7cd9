"""`python -m rbmlm_cli`."""

from rbmlm_cli.main import run

if __name__ == "__main__":
    run()
