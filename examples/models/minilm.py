"""Embed a sentence with the pretrained all-MiniLM-L6-v2, with every operator on the simulated C908X.

It needs `pip install ".[models]"`, and downloads the model (90 MB, Apache-2.0, by the Sentence Transformers project).

    python examples/models/minilm.py "Any sentence."
    tritonrv build --whole examples/models/minilm.py --runner qemu -o out && tritonrv run out/minilm.elf
"""

import argparse

import torch
import torch.nn.functional as F
from cycles import print_cycles
from transformers import AutoModel, AutoTokenizer

import tritonrv

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Embedder(torch.nn.Module):
    """The encoder, then the mean over the tokens, scaled to length 1."""

    def __init__(self, name):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name).eval()
        self.encoder.pooler = None
        # The same matrices, stored by columns: a matmul then reads them in place, and need not copy them first.
        for layer in self.encoder.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.weight.data = layer.weight.data.T.contiguous().T

    def forward(self, tokens, mask):
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return F.normalize((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentence", nargs="?", default="Triton runs on bare metal.")
    parser.add_argument("--model", default=NAME, help="a name on the Hugging Face hub, or a folder")
    options = parser.parse_args()
    encoded = AutoTokenizer.from_pretrained(options.model)(options.sentence, return_tensors="pt", truncation=True)
    model, tokens, mask = Embedder(options.model), encoded["input_ids"], encoded["attention_mask"]
    with torch.no_grad(), tritonrv.device(target="c908x", profile=True) as device:
        embedding = torch.compile(model, backend="tritonrv", fullgraph=True)(tokens, mask)
        error = (embedding - model(tokens, mask)).abs().max()
    print_cycles(device)
    print(
        f"{tokens.shape[1]} tokens give {embedding.shape[1]} numbers:", *(f"{x:.4f}" for x in embedding[0, :6]), "..."
    )
    print(f"largest difference from torch: {error:.1e}")
    assert error < 1e-3


if __name__ == "__main__":
    main()
