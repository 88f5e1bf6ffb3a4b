"""Exports a decoder of the `transformers` library, with its cache of keys and values as state.

The model's own `forward` is traced, so it makes its own masks and positions. Nothing here knows an architecture.
"""

import copy
import inspect
import itertools
from typing import Any

import torch
import transformers
from torch.utils._sympy.value_ranges import ValueRanges
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from tritonrv.errors import Error
from tritonrv.models.decoder_cache import LayerState, cache_at
from tritonrv.models.operators.operator import Length, Tensor
from tritonrv.models.tracing import fast_tracing

_EXAMPLE_LENGTH = 2  # torch fixes any size that is 0 or 1 in the example
_SHORTEST_CONTEXT = 2 * _EXAMPLE_LENGTH
_TOLERANCE = 1e-3  # of the distance between two fp32 evaluations of the logits, relative to their length


def export_decoder(module: Any, *, context: int = 512, most_tokens: int = 32) -> Any:
    """Return an `ExportedProgram` from `(tokens, position)` to the logits of the last token."""
    _check_module(module)
    _check_lengths(module.config.get_text_config(), context, most_tokens)
    with torch.no_grad(), torch.autocast("cpu", enabled=False), fast_tracing():
        try:
            return _export(_checked_decoder(_copy_in_fp32(module), context), context, most_tokens)
        except Error:
            raise
        except Exception as error:  # torch and transformers raise errors of many kinds
            reason = str(error).strip().partition("\n")[0]
            what = f"this {type(module).__name__} can't be exported with a cache of {context} tokens"
            raise Error(f"{what}: {type(error).__name__}: {reason}") from error


class _Decoder(torch.nn.Module):  # type: ignore[misc]
    """It adopts the children of the model, and not the model itself, so that each layer keeps its name."""

    def __init__(self, model: Any, states: list[LayerState], context: int) -> None:
        super().__init__()
        for name, child in model.named_children():
            self.add_module(name, child)
        self.key_value_cache = torch.nn.ModuleList(states)
        self._model_forward, self._context = model.forward, context
        parameters = inspect.signature(model.forward).parameters
        self._cache_keyword = "cache" if "cache" in parameters else "past_key_values"  # Releases differ in this.
        self._options: dict[str, Any] = {"use_cache": True, "return_dict": True}
        self._options |= {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}

    def forward(self, tokens: Tensor, position: Length) -> Tensor:
        torch._check(position >= 0)
        torch._check(position + tokens.shape[1] <= self._context)
        cache = {self._cache_keyword: cache_at(position, self.key_value_cache)}
        return self._model_forward(input_ids=tokens, **cache, **self._options).logits[:, -1]


def _check_module(module: Any) -> None:
    name, advice = type(module).__name__, "Load it with transformers.AutoModelForCausalLM."
    if not isinstance(module, transformers.PreTrainedModel):
        raise Error(f"a decoder must be a model of the transformers library, and not a {name}. {advice}")
    if getattr(module.config, "is_encoder_decoder", False):
        raise Error(f"a {name} has an encoder as well as a decoder, but only a decoder by itself can be exported")
    if not module.can_generate():
        raise Error(f"a {name} does not predict the next token. {advice}")
    for tensor_name, tensor in module.named_parameters():
        if tensor.device.type != "cpu":
            raise Error(f"the model's `{tensor_name}` is on {tensor.device}, but must be on the CPU")


def _check_lengths(config: Any, context: int, most_tokens: int) -> None:
    for name, value, least in (("context", context, _SHORTEST_CONTEXT), ("most_tokens", most_tokens, 1)):
        if type(value) is not int or value < least:
            raise Error(f"`{name}` is {value!r}, but must be an int of {least} or more")
    if most_tokens > context:
        raise Error(f"`most_tokens` is {most_tokens}, but a call can't have more tokens than the context of {context}")
    positions = getattr(config, "max_position_embeddings", None)
    if isinstance(positions, int) and 0 < positions < context:
        raise Error(f"`context` is {context}, but the model has only {positions} positions. Give it at most that.")


def _copy_in_fp32(module: Any) -> Any:
    """Return a copy for inference. It shares the tensors that are fp32 already, and tied weights stay tied."""
    copies = {}
    for tensor in itertools.chain(module.parameters(), module.buffers()):
        wide = tensor.detach().float() if tensor.is_floating_point() else tensor.detach()
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        copies[id(tensor)] = torch.nn.Parameter(wide, requires_grad=False) if is_parameter else wide
    model = copy.deepcopy(module, copies).eval()
    # torch's fused attention becomes our kernel, but it can't put a cap on the scores.
    caps_scores = getattr(model.config.get_text_config(), "attn_logit_softcapping", None) is not None
    model.set_attn_implementation("sdpa" if model._supports_sdpa and not caps_scores else "eager")
    return model


def _checked_decoder(model: Any, context: int) -> _Decoder:
    """Run the model as it is, to learn the shapes of its cache, and to check that ours gives the same logits."""
    name, tokens = type(model).__name__, torch.arange(1, _SHORTEST_CONTEXT)[None]
    wanted = model(input_ids=tokens, use_cache=True, return_dict=True)
    layers = next((each.layers for each in wanted.values() if isinstance(each, transformers.Cache)), None)
    if not layers or any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
        raise Error(f"this {name} does not keep just keys and values in each layer, and no other cache can be exported")

    decoder = _Decoder(model, [LayerState(layer.keys, layer.values, context) for layer in layers], context)
    decoder.eval()
    decoder(tokens[:, :-1], 0)
    logits, wanted_logits = decoder(tokens[:, -1:], tokens.shape[1] - 1), wanted.logits[:, -1]
    if (logits - wanted_logits).norm() > _TOLERANCE * wanted_logits.norm():
        raise Error(f"this {name} gives other logits when it takes its tokens in several calls, so it is not causal")
    for buffer in decoder.key_value_cache.buffers():
        buffer.zero_()
    return decoder


def _export(decoder: _Decoder, context: int, most_tokens: int) -> Any:
    tokens = torch.zeros(1, min(_EXAMPLE_LENGTH, most_tokens), dtype=torch.int64)
    sizes = {
        "tokens": {1: torch.export.Dim("tokens", min=1, max=most_tokens)} if most_tokens > 1 else None,
        "position": torch.export.Dim.DYNAMIC(min=0, max=context - 1),
    }
    program = torch.export.export(decoder, (tokens, _EXAMPLE_LENGTH), dynamic_shapes=sizes, strict=False)
    # torch takes the tokens for two or more, and so concludes that no call can start at the last position.
    position = program.graph.find_nodes(op="placeholder")[-1].meta["val"].node.expr
    program.range_constraints[position] = ValueRanges(0, context - 1)
    return program
