"""`python -m tritonrv` is the `tritonrv` command."""

from tritonrv.cli import main

if __name__ == "__main__":
    main()
