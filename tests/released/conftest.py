from cli.commands import tritonrv

__all__ = ["tritonrv"]
