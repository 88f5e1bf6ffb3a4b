"""A cache of keys and values for `transformers`, which has a fixed capacity but shows only the tokens so far.

The library's own static cache shows attention all of its capacity, and masks most of it. This one keeps every token of
a sliding window too, so that a caller can go back to any position. The library's mask hides those outside the window.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import Cache, CacheLayerMixin

from tritonrv.models.operators.operator import Length, Tensor

# torch would treat a view of a whole buffer as a special case, and rule that length out. With a spare cache line, the
# rows of transposed keys also fall into different sets of the processor's cache when the context is a power of two.
_SPARE_TOKENS = 16


class LayerState(torch.nn.Module):  # type: ignore[misc]
    """The keys and values of one layer, as buffers."""

    def __init__(self, example_keys: Tensor, example_values: Tensor, context: int) -> None:
        """The examples are [1, heads, tokens, features]."""
        super().__init__()
        (_, key_heads, _, key_width), (_, value_heads, _, value_width) = example_keys.shape, example_values.shape
        capacity = context + _SPARE_TOKENS
        # Keys are stored transposed, so that a vector of scores comes from contiguous loads.
        self.register_buffer("keys", example_keys.new_zeros(1, key_heads, key_width, capacity))
        self.register_buffer("values", example_values.new_zeros(1, value_heads, capacity, value_width))


def cache_at(position: Length, states: Sequence[LayerState]) -> Any:
    """Return a cache for one call of a model, which holds the first `position` tokens of the states."""
    return Cache(layers=[_Layer(state, position) for state in states])


class _Layer(CacheLayerMixin):  # type: ignore[misc]
    is_sliding = False

    def __init__(self, state: LayerState, length: Length) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = state.keys, state.values, True
        self._length = length

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """The buffers exist already."""

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Append the new tokens, and return the keys and values of all tokens so far."""
        start, end = self._length, self._length + key_states.shape[2]
        self.keys[..., start:end] = key_states.mT
        self.values[:, :, start:end] = value_states
        self._length = end
        return self.keys[..., :end].mT, self.values[:, :, :end]

    def get_mask_sizes(self, query_length: Length) -> tuple[Length, int]:
        """Return how many keys the mask must cover, and the position of the first."""
        return self._length + query_length, 0

    def get_seq_length(self) -> Length:
        return self._length

    def get_max_length(self) -> int:
        return int(self.values.shape[2]) - _SPARE_TOKENS
