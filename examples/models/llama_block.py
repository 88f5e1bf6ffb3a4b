"""A small Llama-style decoder block, in plain torch, with every operator on RISC-V.

python examples/models/llama_block.py
tritonrv build --whole examples/models/llama_block.py -o out && tritonrv run out/llama_block.elf
"""

import torch
import torch.nn.functional as F
from cycles import print_cycles
from torch import nn

import tritonrv

WIDTH, HEADS, SHARED_HEADS, HIDDEN, TOKENS = 64, 4, 2, 176, 12


class Block(nn.Module):
    """RMS norms, rotary positions, causal attention with grouped queries, and a gated MLP."""

    def __init__(self):
        super().__init__()
        self.head = WIDTH // HEADS
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * SHARED_HEADS) * self.head, bias=False)
        self.mix = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_and_up = nn.Linear(WIDTH, 2 * HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        angles = torch.outer(torch.arange(TOKENS), 10000 ** -(torch.arange(0, self.head, 2) / self.head)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def rotate(self, x):
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x):
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.head)).transpose(1, 2)
        q, k, v = heads.split([HEADS, SHARED_HEADS, SHARED_HEADS], 1)
        attended = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


def main():
    torch.manual_seed(0)
    block, x = Block(), torch.randn(1, TOKENS, WIDTH)
    with torch.no_grad(), tritonrv.device(profile=True) as device:
        result = torch.compile(block, backend="tritonrv", fullgraph=True)(x)
        error = (result - block(x)).abs().max()
    print_cycles(device)
    print(f"largest difference from torch: {error:.1e}")
    assert error < 1e-4


if __name__ == "__main__":
    main()
