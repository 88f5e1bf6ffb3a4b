"""Liger's ops, each beside the same thing in plain torch."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.experimental import mm_int8int2
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.fused_ce_tvd import LigerFusedCETVDFunction
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
from liger_kernel.ops.grpo_loss import fused_selective_log_softmax
from liger_kernel.ops.llama4_rope import LigerLlama4RopeFunction
from liger_kernel.ops.mlp import LigerMLPFunction
from liger_kernel.transformers import functional as liger
from liger_kernel.transformers.grpo_loss import triton_grpo_loss

from compatibility.cases import Case, data, integers, learned, positive

ROWS, WIDTH, WORDS, EPS = 6, 200, 90, 1e-6


def rms(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS)


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rope(q, k, cos, sin):
    return rotate(q, cos[:, None], sin[:, None]), rotate(k, cos[:, None], sin[:, None])


def mrope(q, k, cos, sin):
    def interleave(table):
        return torch.cat([part[at % 3] for at, part in enumerate(table.split([4, 6, 6] * 2, -1))], -1)

    return rope(q, k, interleave(cos), interleave(sin))


def complex_rope(q, k, turns):
    pairs = (torch.view_as_complex(x.unflatten(-1, (-1, 2))) for x in (q, k))
    return [torch.view_as_real(x * turns[:, None]).flatten(-2) for x in pairs]


def tables(*shape):
    angles = data(*shape).repeat(*[1] * (len(shape) - 1), 2)
    return angles.cos(), angles.sin()


def sparsemax(x):
    ordered = x.sort(-1, descending=True).values
    thresholds = (ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)
    return (x - thresholds.gather(-1, (ordered > thresholds).sum(-1, keepdim=True) - 1)).relu()


def jsd(log_q, log_p):
    log_mean = ((log_q.exp() + log_p.exp()) / 2).log()
    return sum(F.kl_div(log_mean, log, reduction="batchmean", log_target=True) for log in (log_q, log_p)) / 2


def multi_token_attention(scores, weight, bias):
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    padded = F.pad(scores.masked_fill(future, -1e9).softmax(-1), (1, 1, 2, 0))  # a query sees only earlier ones
    return F.conv2d(padded, weight, bias).masked_fill(future, 0)


def neighborhood_attention(q, k, v):
    at = torch.arange(q.shape[-2])
    return F.scaled_dot_product_attention(q, k, v, (at[:, None] - at).abs() <= 3)


def mhc_coefficients(x, phi, bias, *alphas):
    streams = x.shape[-2]
    sizes = [streams, streams, streams**2]
    parts = zip((rms(x.flatten(-2)) @ phi).split(sizes, -1), alphas, bias.split(sizes), strict=True)
    before, after, across = (part * alpha + shift for part, alpha, shift in parts)
    across = across.unflatten(-1, (streams, streams)).softmax(-1) + EPS
    for step in range(7):  # Sinkhorn's iteration, starting with the columns
        across = across / (across.sum(-1 if step % 2 else -2, keepdim=True) + EPS)
    return before.sigmoid(), 2 * after.sigmoid(), across


def experts(x, gate_up, down, chosen, weights):
    gate, up = torch.einsum("th,tkih->tki", x, gate_up[chosen]).chunk(2, -1)
    return torch.einsum("tki,tkhi,tk->th", F.silu(gate) * up, down[chosen], weights)


def token_log_probabilities(logits, tokens):
    return (logits[:, :-1] / 0.9).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]


def grpo(logits, old, reference, tokens, advantages):
    now = token_log_probabilities(logits, tokens)
    ratio, gap = (now - old).exp(), reference - now
    gain = torch.minimum(ratio * advantages[:, None], ratio.clamp(0.8, 1.4) * advantages[:, None])
    return 0.04 * (gap.exp() - gap - 1) - gain


def ce_and_tvd(student, teacher, labels):
    distance = (student.softmax(-1) - teacher.softmax(-1)).abs().sum(-1) / 2
    return F.cross_entropy(student, labels, reduction="none"), distance


x, other, weight, bias = learned(ROWS, WIDTH), learned(ROWS, WIDTH), learned(WIDTH), learned(WIDTH)
logits, labels, head = learned(ROWS, WORDS), integers(WORDS, ROWS), learned(WORDS, WIDTH, scale=0.1)
log_q, p = data(ROWS, WORDS).log_softmax(-1).requires_grad_(), data(ROWS, WORDS).softmax(-1)
q, k = learned(1, 4, 5, 32), learned(1, 2, 5, 32)
streams = learned(1, 3, 4, 32)

# fmt: off
CASES = [
    Case("rms_norm", [x, weight], lambda x, w: rms(x) * w, lambda x, w: liger.liger_rms_norm(x, w, EPS)),
    Case("fused_add_rms_norm", [x, other, weight], lambda x, r, w: (rms(x + r) * w, x + r),
         lambda x, r, w: liger.liger_fused_add_rms_norm(x, r, w, EPS)),
    Case("modulated_rms_norm", [x, weight, other, learned(ROWS, WIDTH)], lambda x, w, a, b: rms(x) * w * (1 + a) + b,
         liger.liger_modulated_rms_norm),
    Case("layer_norm", [x, weight, bias], lambda x, w, b: F.layer_norm(x, [WIDTH], w, b, EPS),
         lambda x, w, b: liger.liger_layer_norm(x, w, b, EPS)),
    Case("group_norm", [learned(2, 6, 40), learned(6), learned(6)], lambda x, w, b: F.group_norm(x, 3, w, b, EPS),
         lambda x, w, b: liger.liger_group_norm(x, w, b, 6, 3, EPS)),
    Case("poly_norm", [x, learned(3), learned()],
         lambda x, w, b: w[0] * rms(x**3) + w[1] * rms(x**2) + w[2] * rms(x) + b, liger.liger_poly_norm),
    Case("dyt", [x, learned(1), weight, bias], lambda x, a, w, b: w * torch.tanh(a * x) + b, liger.liger_dyt),
    Case("swiglu", [x, other], lambda a, b: F.silu(a) * b, liger.liger_swiglu),
    Case("geglu", [x, other], lambda a, b: F.gelu(a, approximate="tanh") * b, liger.liger_geglu),
    Case("relu_squared", [x], lambda x: x.relu().square(), liger.liger_relu_squared),
    Case("softmax", [x], lambda x: x.softmax(-1), liger.liger_softmax),
    Case("sparsemax", [x], sparsemax, liger.liger_sparsemax),
    Case("rope", [q, k, *tables(1, 5, 16)], rope, liger.liger_rope),
    Case("qwen2vl_mrope", [q, k, *tables(3, 1, 5, 16)], mrope, lambda *a: liger.liger_qwen2vl_mrope(*a, [4, 6, 6])),
    Case("llama4_rope", [learned(1, 5, 4, 32), learned(1, 5, 2, 32), torch.polar(torch.ones(5, 16), data(5, 16))],
         complex_rope, LigerLlama4RopeFunction.apply),
    Case("embedding", [head, integers(WORDS, 2, 5)], lambda table, at: table[at], LigerEmbeddingFunction.apply),
    Case("cross_entropy", [logits, labels], F.cross_entropy, liger.liger_cross_entropy),
    Case("fused_linear_cross_entropy", [x, head, labels], lambda x, w, y: F.cross_entropy(x @ w.T, y),
         liger.liger_fused_linear_cross_entropy),
    Case("kl_div", [log_q, p], lambda a, b: F.kl_div(a, b, reduction="batchmean"),
         lambda a, b: liger.liger_kl_div(a, b, reduction="batchmean")),
    Case("fused_linear_kl_div", [x, head, p], lambda x, w, p: F.kl_div((x @ w.T).log_softmax(-1), p, reduction="sum"),
         lambda x, w, p: liger.liger_fused_linear_kl_div(x, w, p, reduction="sum")),
    Case("jsd", [log_q, p.log()], jsd, liger.liger_jsd),
    Case("fused_linear_jsd", [x, head, data(ROWS, 64), data(WORDS, 64) / 8],
         lambda x, w, y, v: jsd((x @ w.T).log_softmax(-1), (y @ v.T).log_softmax(-1)), liger.liger_fused_linear_jsd),
    Case("tvd", [data(ROWS, WORDS).softmax(-1).requires_grad_(), p], lambda a, b: (a - b).abs().sum() / 2,
         lambda a, b: liger.liger_tvd(a, b, reduction="sum")),
    Case("fused_ce_tvd", [logits, data(ROWS, WORDS), labels], ce_and_tvd, LigerFusedCETVDFunction.apply),
    Case("selective_log_softmax", [data(2, 4, WORDS), integers(WORDS, 2, 3)], token_log_probabilities,
         fused_selective_log_softmax),
    Case("grpo_loss", [learned(2, 4, WORDS), data(2, 3) - 5, data(2, 3) - 5, integers(WORDS, 2, 3), data(2)], grpo,
         lambda *a: triton_grpo_loss(*a, inplace=False)[0]),
    Case("multi_token_attention", [learned(1, 2, 12, 12), learned(2, 2, 3, 3), learned(2)], multi_token_attention,
         lambda *a: liger.liger_multi_token_attention(*a, padding=1)),
    Case("neighborhood_attention", [learned(1, 2, 16, 16) for _ in range(3)], neighborhood_attention,
         liger.liger_fused_neighborhood_attention),
    Case("attn_res", [learned(3, 1, 4, 64), learned(64, scale=0.2), learned(64)],
         lambda v, query, w: (((rms(v) * w) @ query).softmax(0)[..., None] * v).sum(0), liger.liger_attn_res),
    Case("mhc_coeffs", [streams, learned(128, 24, scale=0.1), learned(24), learned(), learned(), learned()],
         mhc_coefficients, lambda *a: liger.liger_mhc_coeffs(*a, allow_fp32=True, tmax=4)),
    Case("mhc_pre", [streams, learned(1, 3, 4)], lambda x, h: (x * h[..., None]).sum(-2), liger.liger_mhc_pre),
    Case("mhc_post_res", [streams, learned(1, 3, 32), learned(1, 3, 4), learned(1, 3, 4, 4)],
         lambda x, f, post, across: across @ x + post[..., None] * f[..., None, :], liger.liger_mhc_post_res),
    Case("mlp", [learned(1, 8, 32), learned(64, 32, scale=0.2), learned(64, 32, scale=0.2), learned(32, 64)],
         lambda x, gate, up, down: (F.silu(x @ gate.T) * (x @ up.T)) @ down.T, LigerMLPFunction.apply),
    Case("fused_moe", [learned(8, 32), learned(4, 64, 32, scale=0.2), learned(4, 32, 32),
                       data(8, 4).topk(2).indices.int(), positive(8, 2).requires_grad_()],
         experts, LigerFusedMoEFunction.apply),
    Case("mm_int8int2", [(integers(200, 8, 1024) - 100).to(torch.int8), integers(256, 256, 16).to(torch.uint8)],
         lambda a, packed: a.int() @ mm_int8int2.unpack_weights(packed).int(), mm_int8int2.matmul),
]
# fmt: on
