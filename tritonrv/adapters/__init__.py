"""Running other people's code unchanged: scripts written for a GPU, operator libraries and `torch.compile`.

Nothing here acts until it is asked to, and this file imports no torch.
"""

from tritonrv.adapters.host import HostOp, host_ops
from tritonrv.adapters.scripts import redirect_gpu

__all__ = ["HostOp", "host_ops", "redirect_gpu"]
