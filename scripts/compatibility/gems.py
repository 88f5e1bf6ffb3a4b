"""FlagGems' ops. It takes the place of torch's own, so each case is one torch call, made without it and with it.

A case is named for an ATen op, and counts only if the library's function for that very op launched a kernel.
In-place, `out=` and scalar variants of an op are not counted apart.
"""

import functools
from contextlib import contextmanager

import flag_gems
import torch
import torch.nn.functional as F

from compatibility.cases import Case, data, integers, learned, positive
from tritonrv.plugin.current import current_device

aten = torch.ops.aten


def case(name, function, *inputs, backward=None):
    """`backward` names the op that must launch in the backward pass, if the library has one for that alone."""

    @contextmanager
    def enabled(forward):
        launched, wanted = set(), name if forward else backward
        context = flag_gems.use_gems()
        context.registrar = functools.partial(_Watching, launched)
        with context:
            yield
        if wanted and wanted not in launched:
            raise AssertionError(f"the library's {wanted} launched nothing; these did: {sorted(launched)}")

    return Case(name, inputs, function, enabled=enabled)


class _Watching(flag_gems.Register):
    def __init__(self, launched, *args, **keywords):
        self.launched = launched
        super().__init__(*args, **keywords)

    def register_impl(self, key, function):
        @functools.wraps(function)
        def watched(*args, **keywords):
            before = len(current_device().launches)
            result = function(*args, **keywords)
            if len(current_device().launches) > before:
                self.launched.add(key.partition(".")[0])
            return result

        super().register_impl(key, watched)


def each(names, *inputs):
    """Ops that take just these tensors, and have the same name in ATen as in torch."""
    return [case(name, getattr(aten, name), *inputs) for name in names.split()]


def batch_norm(x, weight, bias, mean, variance):
    return F.batch_norm(x, mean, variance, weight, bias, training=True), mean, variance


x, y, unit = data(6, 200), data(6, 200), positive(6, 200)
row, image, square = data(200), data(2, 4, 8, 8), data(20, 20)
odd = torch.where(x > 1.5, torch.inf, torch.where(x < -1.5, -torch.inf, torch.where(y > 1.5, torch.nan, x)))
i, j, yes, no = integers(50, 6, 200).int(), integers(6, 6, 200).int() + 1, x > 0, y > 0
rows, columns = integers(6, 4), data(6, 200).argsort(1)[:, :30].contiguous()
taught, taught_image = learned(6, 200), learned(2, 4, 8, 8)

# fmt: off
CASES = [
    *each("abs neg ceil round cos sin tan atan cosh exp exp2 expm1 erf square relu relu6 selu celu softplus", x),
    *each("hardsigmoid softshrink log_sigmoid signbit arcsinh angle i0 special_i1 special_i0e", x),
    *each("acos log log10 logit reciprocal rsqrt sqrt", unit),
    *each("isfinite isinf isnan isneginf nan_to_num", odd),
    *each("add sub mul div maximum minimum fmin atan2 hypot copysign logaddexp isclose", x, y),
    *each("eq ne lt le gt ge greater bitwise_and bitwise_or bitwise_left_shift bitwise_right_shift", i, j),
    *each("remainder floor_divide", i, j),
    *each("logical_and logical_or logical_xor", yes, no),
    *each("logical_not all any nonzero", yes),
    *each("bitwise_not count_nonzero", i),
    *each("addcmul addcdiv lerp", x, y, unit),
    *each("sum mean max min argmax argmin aminmax linalg_vector_norm var var_mean std", x),
    *each("tril triu trace diag t_copy", square),
    *each("dot vdot", row, y[0].clone()),
    *each("mse_loss", x, y),
    *each("where", yes, x, y),
    *each("zeros_like ones_like", x),
    case("pow", torch.pow, unit, y),
    case("clamp", lambda x: x.clamp(-0.5, 0.5), x),
    case("clamp_min", lambda x: x.clamp_min(0.5), x),
    case("floor_", torch.floor_, x),
    case("log1p_", torch.log1p_, unit),
    case("sinh_", torch.sinh_, x),
    case("hardswish_", aten.hardswish_, x),
    case("digamma_", aten.digamma_, unit),
    case("prelu", aten.prelu, image, data(4)),
    case("masked_fill", lambda x, mask: x.masked_fill(mask, 2.0), x, yes),
    case("copy_", lambda a, b: a.copy_(b), x, row),
    case("fill_", lambda x: x.fill_(3.0), x),
    case("arange", lambda: torch.arange(3, 400, 2)),
    case("linspace", lambda: torch.linspace(-1, 2, 300)),
    case("eye", lambda: torch.eye(20)),
    case("full", lambda: torch.full((7, 50), 2.5)),
    case("ones", lambda: torch.ones(7, 50)),
    case("zeros", lambda: torch.zeros(7, 50)),
    case("prod", lambda x: x.prod(1), unit[:, :9].contiguous()),
    case("amax", lambda x: x.amax(1), x),
    case("cumsum", lambda x: x.cumsum(1), x),
    case("cummax", lambda x: x.cummax(1), x),
    case("cummin", lambda x: x.cummin(1), x),
    case("sort", lambda x: x.sort(1), x[:2, :32].contiguous()),
    case("topk", lambda x: x.topk(4), x[:2, :32].contiguous()),
    case("bincount", torch.bincount, i[0].long()),
    case("cat", lambda a, b: torch.cat([a, b], 1), x, y),
    case("stack", lambda a, b: torch.stack([a, b]), x, y),
    case("hstack", lambda a, b: torch.hstack([a, b]), x, y),
    case("vstack", lambda a, b: torch.vstack([a, b]), x, y),
    case("flip", lambda x: x.flip(1), x),
    case("roll", lambda x: x.roll(3, 1), x),
    case("repeat", lambda x: x.repeat(2, 2), square),
    case("tile", lambda x: x.tile(2, 1), square),
    case("kron", torch.kron, data(3, 4), data(5, 6)),
    case("diag_embed", torch.diag_embed, data(3, 9)),
    case("constant_pad_nd", lambda x: aten.constant_pad_nd(x, [1, 2, 3, 0], 1.0), square),
    case("reflection_pad2d", lambda x: aten.reflection_pad2d(x, [1, 2, 2, 1]), image),
    case("replication_pad1d", lambda x: aten.replication_pad1d(x, [2, 3]), data(2, 3, 20)),
    case("pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2), image),
    case("upsample_nearest2d", lambda x: aten.upsample_nearest2d(x, [16, 12]), image),
    case("upsample_linear1d", lambda x: aten.upsample_linear1d(x, [33], False), data(2, 3, 20)),
    case("index_select", lambda x, at: x.index_select(0, at), x, rows),
    case("index", lambda x, at: x[at], x, rows),
    case("index_add", lambda x, at, y: x.index_add(0, at, y), x, rows, data(4, 200)),
    case("index_put", lambda x, at, y: x.index_put([at], y, accumulate=True), x, rows, data(4, 200)),
    case("scatter", lambda x, at, y: x.scatter(1, at, y), x, columns, data(6, 30)),
    case("slice_scatter", lambda x, y: x.slice_scatter(y, 1, 10, 40), x, data(6, 30)),
    case("select_scatter", lambda x, y: x.select_scatter(y, 0, 2), x, row),
    case("masked_select", torch.masked_select, x, yes),
    case("masked_scatter", torch.masked_scatter, x, yes, y),
    case("scatter_add_", lambda x, at, y: x.scatter_add_(1, at, y), x, columns, data(6, 30)),
    case("repeat_interleave", lambda x, counts: x.repeat_interleave(counts, 0), x, j[:, 0].long()),
    case("isin", torch.isin, i, j[0, :4].contiguous()),
    case("unique_consecutive", torch.unique_consecutive, j[0].clone()),
    case("one_hot", lambda at: F.one_hot(at, 6), rows),
    case("soft_margin_loss", F.soft_margin_loss, x, y.sign()),
    case("upsample_bicubic2d", lambda x: aten.upsample_bicubic2d(x, [11, 13], False), image),
    case("conv1d", F.conv1d, data(2, 3, 20), data(4, 3, 3)),
    case("addmm", torch.addmm, data(24), data(12, 40), data(40, 24)),
    case("baddbmm", torch.baddbmm, data(2, 12, 24), data(2, 12, 40), data(2, 40, 24)),
    case("mv", torch.mv, x, row),
    case("addmv", torch.addmv, data(6), x, row),
    case("addr", torch.addr, x, data(6), row),
    case("conv2d", F.conv2d, image, data(6, 4, 3, 3)),
    case("mm", torch.mm, learned(12, 40), learned(40, 24), backward="mm"),
    case("bmm", torch.bmm, learned(2, 12, 40), learned(2, 40, 24), backward="bmm"),
    case("gelu", F.gelu, taught, backward="gelu_backward"),
    case("silu", F.silu, taught, backward="silu_backward"),
    case("elu", F.elu, taught, backward="elu_backward"),
    case("glu", F.glu, taught, backward="glu_backward"),
    case("sigmoid", torch.sigmoid, taught, backward="sigmoid_backward"),
    case("tanh", torch.tanh, taught, backward="tanh_backward"),
    case("threshold", lambda x: F.threshold(x, 0.2, 1.0), taught, backward="threshold_backward"),
    case("_softmax", lambda x: x.softmax(1), taught, backward="_softmax_backward_data"),
    case("_log_softmax", lambda x: x.log_softmax(1), taught, backward="_log_softmax_backward_data"),
    case("gather", lambda x, at: x.gather(1, at), taught, columns, backward="gather_backward"),
    case("embedding", F.embedding, rows, taught, backward="embedding_backward"),
    case("nll_loss_forward", F.nll_loss, taught, integers(200, 6), backward="nll_loss_backward"),
    case("rms_norm", lambda x, w: F.rms_norm(x, [200], w, 1e-6), taught, learned(200)),
    case("native_layer_norm", lambda x, w, b: F.layer_norm(x, [200], w, b), taught, learned(200), learned(200),
         backward="native_layer_norm_backward"),
    case("native_group_norm", lambda x, w, b: F.group_norm(x, 2, w, b), taught_image, learned(4), learned(4),
         backward="native_group_norm_backward"),
    case("native_batch_norm", batch_norm, taught_image, learned(4), learned(4), data(4), positive(4),
         backward="native_batch_norm_backward"),
    case("_weight_norm_interface", lambda v, g: torch._weight_norm(v, g, 0), taught, learned(6, 1),
         backward="_weight_norm_interface_backward"),
    case("avg_pool2d", lambda x: F.avg_pool2d(x, 2), taught_image, backward="avg_pool2d_backward"),
    case("max_pool2d_with_indices", lambda x: F.max_pool2d(x, 2), taught_image),
]
# fmt: on
