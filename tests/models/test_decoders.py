"""Decoders of the transformers library, with tiny random weights. They share their sizes, and so most kernels."""

import pytest
import torch
import transformers
from models.support import kernels

import tritonrv
from tritonrv import models
from tritonrv.errors import Error

CONTEXT, MOST_TOKENS, WIDTH = 72, 40, 32
# Where each call starts and ends. They cross a block of queries and one of keys, fill the context, and then go back.
CALLS = [(0, 1), (1, 41), (41, 42), (42, 70), (70, 71), (71, 72), (5, 8)]
TOKENS = torch.randint(WIDTH, (1, CONTEXT), generator=torch.Generator().manual_seed(0))
SHARED_KEYS = {"num_key_value_heads": 2, "head_dim": 8}


def decoder(kind, **options):
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=WIDTH, hidden_size=WIDTH, intermediate_size=WIDTH, num_hidden_layers=1, num_attention_heads=4,
        max_position_embeddings=4096, initializer_range=0.2, pad_token_id=0, bos_token_id=1, eos_token_id=2, **options,
    )  # fmt: skip
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def exported(module, context=CONTEXT):
    return models.export_decoder(module, context=context, most_tokens=MOST_TOKENS)


def check_logits(model, module, calls=CALLS):
    wanted = module(TOKENS).logits
    for start, end in calls:
        torch.testing.assert_close(model(TOKENS[:, start:end], start), wanted[:, end - 1], atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def llama():
    """The module, and the model that was compiled from it."""
    torch.manual_seed(0)
    with tritonrv.device(target="c908x", runner="qemu"):
        module = decoder("llama", **SHARED_KEYS)
        return module, models.compile(exported(module))


def test_one_build_takes_prompts_and_single_tokens_at_any_position(llama, profiled):
    module, model = llama
    check_logits(model, module)


def test_keys_are_shared_and_rotated_and_stored_by_our_own_kernels(llama, profiled):
    _, model = llama
    model(TOKENS[:, :1], 0)
    layers = [launch.layer for launch in profiled.launches]
    in_attention = [each.kernel for each in profiled.launches if each.layer == "model.layers.0.self_attn"]
    assert sorted(in_attention) == ["attention", "overwrite", "overwrite", "rotation", "rotation"]
    assert "model.layers.0.mlp.down_proj" in layers and layers[-1] == "lm_head"


def test_cost_follows_the_position_and_not_the_capacity(llama, profiled):
    def cost(model, position):
        profiled.launches.clear()
        model(TOKENS[:, :1], position)
        cycles = sum(launch.estimated_cycles for launch in profiled.launches)
        return cycles, sum(launch.of_model.tensor_bytes for launch in profiled.launches)

    module, small = llama
    large = models.compile(exported(module, context=4096))
    assert cost(large, 64) == pytest.approx(cost(small, 64), rel=0.02)
    assert cost(large, 4095)[0] > 10 * cost(large, 64)[0]


def test_a_call_must_fit_the_context(llama, profiled):
    _, model = llama
    with pytest.raises(Error, match=r"position.* is 72, but the model was compiled for 0 to 71"):
        model(TOKENS[:, :1], CONTEXT)
    with pytest.raises(Error, match=r"the model needs .*position.*, but .* is 70"):
        model(TOKENS[:, :3], CONTEXT - 2)
    with pytest.raises(Error, match="`tokens` is 41, but the model was compiled for 1 to 40"):
        model(TOKENS[:, :41], 0)
    assert not kernels(profiled)


def test_gpt2_in_bf16_through_a_file(profiled, tmp_path):
    module = decoder("gpt2", n_inner=WIDTH).bfloat16()
    torch.export.save(exported(module), tmp_path / "gpt2.pt2")
    assert module.dtype == torch.bfloat16
    model = models.compile(tmp_path / "gpt2.pt2")
    check_logits(model, module.float())
    with pytest.raises(Error, match="the model needs"):
        model(TOKENS[:, :3], CONTEXT - 2)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mistral", {"sliding_window": 6, **SHARED_KEYS}),
        ("gemma2", {"sliding_window": 6, "attn_logit_softcapping": 0.5, **SHARED_KEYS}),
        ("opt", {"ffn_dim": WIDTH, "word_embed_proj_dim": WIDTH}),
    ],
)
def test_the_exported_program_of_another_architecture(kind, options):
    module = decoder(kind, **options)
    check_logits(exported(module).module(check_guards=False), module)


@pytest.mark.parametrize(
    ("make", "lengths", "message"),
    [
        (lambda: torch.nn.Linear(2, 2), {}, "must be a model of the transformers library, and not a Linear"),
        (lambda: decoder("llama").model, {}, "a LlamaModel does not predict the next token"),
        (lambda: decoder("llama").to("meta"), {}, "is on meta, but must be on the CPU"),
        (lambda: decoder("mamba"), {}, "does not keep just keys and values"),
        (lambda: decoder("llama"), {"context": 5000}, "the model has only 4096 positions"),
        (lambda: decoder("llama"), {"context": 16}, "`most_tokens` is 32, but .* the context of 16"),
        (lambda: decoder("llama"), {"most_tokens": 0}, "`most_tokens` is 0, but must be an int of 1 or more"),
        (lambda: decoder("llama"), {"context": 64.0}, "`context` is 64.0, but must be an int"),
    ],
)
def test_what_cannot_be_exported_is_refused(make, lengths, message):
    with pytest.raises(Error, match=message):
        models.export_decoder(make(), **lengths)
