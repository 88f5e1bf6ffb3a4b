"""Running other people's code unchanged: scripts written for a GPU, operator libraries and `torch.compile`.

Nothing here acts until it is asked to, and this file imports no torch.
"""

from tritonrv.adapters.gpu.redirect import redirect_gpu
from tritonrv.adapters.torch_compile.host import HostOp, host_ops

__all__ = ["HostOp", "host_ops", "redirect_gpu"]
