"""The placement network: its neighbour search at two sizes, and cached batches beside uncached single captions."""

import time
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.inputs import Inputs
from benchmarks.table import print_row
from wmir.models.placement.decoders import MultimodalDecoder
from wmir.models.placement.generation import generate_captions
from wmir.models.placement.neighbors import NeighborIndex
from wmir.models.placement.vocabulary import END_ID

# About the sizes of checkpoints/placement-homes, and of a batch.
_ENTRY_COUNT, _WIDTH, _WORD_COUNT, _CAPTION_LENGTH = 60_000, 64, 120, 12
_BATCH_SIZE, _NEIGHBOR_COUNT = 100, 16


def benchmark_placement(inputs: Inputs) -> None:
    for entry_count in (inputs.scale_count(_ENTRY_COUNT), 10 * inputs.scale_count(_ENTRY_COUNT)):
        seconds, baseline_seconds = inputs.measure_call("placement:compare_searches", entry_count).result
        query_count = _BATCH_SIZE * _CAPTION_LENGTH
        label = f"{query_count:,} states against {entry_count:,}"
        print_row("Neighbour search", label, seconds, query_count, "torch's cdist and topk", baseline_seconds)
    seconds, baseline_seconds = inputs.measure_call("placement:compare_decoding", _BATCH_SIZE).result
    print_row("Decoding", f"{_BATCH_SIZE} captions", seconds, _BATCH_SIZE, "one at a time, uncached", baseline_seconds)


def compare_searches(entry_count: int) -> tuple[float, float]:
    """Return the seconds of wmir and of the baseline, for each word of a batch of captions."""
    states, batches = torch.randn(entry_count, _WIDTH), torch.randn(_CAPTION_LENGTH, _BATCH_SIZE, _WIDTH)
    index = NeighborIndex(states, torch.zeros(entry_count))
    count = min(_NEIGHBOR_COUNT, entry_count)
    seconds, actual = _time_call(lambda: [index.find_neighbors(queries, count)[0] for queries in batches])
    baseline_seconds, expected = _time_call(
        lambda: [torch.cdist(queries, states).topk(count, largest=False).values.square() for queries in batches]
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    return seconds, baseline_seconds


@torch.no_grad()
def compare_decoding(caption_count: int) -> tuple[float, float]:
    """The weights are random, and no caption ends early."""
    torch.manual_seed(0)
    decoder, tokens = MultimodalDecoder(_WIDTH, _WORD_COUNT).eval(), torch.randn(caption_count, 6, _WIDTH)
    decoder.get_parameter("output.3.bias")[END_ID] = -100

    def decode_uncached(row: torch.Tensor) -> list[int]:
        word_ids = [END_ID]
        for _ in range(_CAPTION_LENGTH):
            word_ids.append(
                int(decoder(torch.tensor([word_ids]), decoder.create_cache(row[None])).logits[0, -1].argmax())
            )
        return word_ids[1:]

    seconds, captions = _time_call(partial(generate_captions, decoder, tokens, _CAPTION_LENGTH, None))
    baseline_seconds, expected = _time_call(lambda: list(map(decode_uncached, tokens)))
    assert [caption.word_ids for caption in captions] == expected
    return seconds, baseline_seconds


def _time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result
