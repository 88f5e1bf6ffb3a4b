"""Embed a sentence with the pretrained all-MiniLM-L6-v2, with every operator on the simulated C908X.

It needs `pip install ".[models]"`, and downloads the model (90 MB, Apache-2.0, by the Sentence Transformers project).

    tritonrv run examples/models/minilm.py --profile -- "Any sentence." "And another one." --save out

The model is compiled once, for any length from 1 to 128 tokens.
"""

import argparse

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

import tritonrv
from tritonrv import models

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 128


class Embedder(torch.nn.Module):
    """The encoder, then the mean over the tokens, scaled to length 1."""

    def __init__(self, name):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name).eval()
        self.encoder.pooler = None

    def forward(self, tokens, mask):
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return F.normalize((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", nargs="*", default=["Triton runs on bare metal."])
    parser.add_argument("--model", default=NAME, help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--save", metavar="DIR", help="write libminilm.a and its header here")
    options = parser.parse_args()
    tokeniser, module = AutoTokenizer.from_pretrained(options.model), Embedder(options.model)

    def encode(sentence):
        encoded = tokeniser(sentence, return_tensors="pt", truncation=True, max_length=MOST_TOKENS)
        return encoded["input_ids"], encoded["attention_mask"]

    length = torch.export.Dim("length", min=1, max=MOST_TOKENS)
    program = torch.export.export(module, encode("An example."), dynamic_shapes=({1: length}, {1: length}))
    with torch.no_grad(), tritonrv.device(target="c908x"):
        model = models.compile(program)
        for tokens, mask in map(encode, options.sentences):
            embedding = model(tokens, mask)
            error = (embedding - module(tokens, mask)).abs().max()
            start = " ".join(f"{x:.4f}" for x in embedding[0, :4])
            print(f"{tokens.shape[1]} tokens give {start} ..., which differs from torch by at most {error:.1e}")
            assert error < 1e-3
    if options.save:
        model.save(options.save, name="minilm")


if __name__ == "__main__":
    main()
