"""The relevance model: its kernel term beside a loop, and its time and memory against the size of the training set."""

import time
from itertools import batched, cycle, islice

import numpy as np
import torch
from scipy.sparse import random_array

from benchmarks.baselines.kernel import compute_log_likelihood
from benchmarks.inputs import Inputs
from benchmarks.table import print_row
from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.images import open_image
from wmir.models.keywords.corpus import Corpus
from wmir.models.keywords.kernel import compute_log_likelihoods
from wmir.models.registry import resolve_model
from wmir.settings import ModelSettings

# The sizes of the BBC News set.
_QUERY_COUNT, _ITEM_COUNT, _WORD_COUNT = 240, 2881, 8309
_LOOP_QUERY_COUNT = 2


def benchmark_keywords(inputs: Inputs) -> None:
    item_count = inputs.scale_count(_ITEM_COUNT)
    seconds, loop_seconds = inputs.measure_call("keywords:compare_kernels", item_count).result
    label = f"{_QUERY_COUNT} images against {item_count:,}"
    print_row("Kernel term, float64", label, seconds, _QUERY_COUNT, "a loop over pairs of images", loop_seconds)
    for count in (item_count, 10 * item_count):
        measurement = inputs.measure_call("keywords:annotate_images", count)
        label = f"{_QUERY_COUNT} images against {count:,}; peak {measurement.peak_bytes / 1e9:.1f} GB"
        print_row("The paper's model, annotating", label, measurement.result, _QUERY_COUNT)


def compare_kernels(item_count: int) -> tuple[float, float]:
    """Return the seconds of wmir and of the loop, which is extrapolated from a few queries."""
    queries, items = (torch.randn(count, 30, 46, dtype=torch.float64) for count in (_QUERY_COUNT, item_count))
    start_time = time.perf_counter()
    [actual] = compute_log_likelihoods(queries, items, [10])
    middle_time = time.perf_counter()
    loop_queries = queries[:_LOOP_QUERY_COUNT].numpy()
    expected = [[compute_log_likelihood(query, item, 10) for item in items.numpy()] for query in loop_queries]
    loop_seconds = (time.perf_counter() - middle_time) * _QUERY_COUNT / _LOOP_QUERY_COUNT
    np.testing.assert_allclose(actual[:_LOOP_QUERY_COUNT], expected, rtol=1e-12)
    return middle_time - start_time, loop_seconds


def annotate_images(item_count: int) -> float:
    """Return the seconds from image files to answers, with a random datastore that is already loaded."""
    model = resolve_model(ModelSettings(family="keyword_relevance"), task="keywords").load(torch.device("cpu"))
    words = [f"word{index:04}" for index in range(_WORD_COUNT)]
    captions, documents = (
        random_array(
            (item_count, _WORD_COUNT), density=length / _WORD_COUNT, format="csr", dtype=np.float32, rng=0
        ).sign()
        for length in (10, 150)
    )
    parameters = {"beta": 10.0, "mu": 500.0, "alpha": 0.5, "gamma": 0.5}
    tensors = Corpus(words, captions, documents).to_tensors() | {
        name: torch.tensor(value) for name, value in parameters.items()
    }
    tensors |= {"regions": torch.randn(item_count, 30, 46), "topics": 0.05 + torch.rand(20, _WORD_COUNT).double()}
    model.set_datastore(tensors, None)
    paths = islice(cycle(sorted(SAMPLE_ROOT.rglob("*.jpg"))), _QUERY_COUNT)
    prompts = (
        f"Room {index}\n\n" + "A robot enters the kitchen and finds a red mug. " * 40 for index in range(_QUERY_COUNT)
    )
    start_time = time.perf_counter()
    for batch in batched(zip(paths, prompts, strict=True), model.batch_budget, strict=False):
        model.answer([model.preprocess(open_image(path)) for path, _ in batch], [[prompt] for _, prompt in batch])
    return time.perf_counter() - start_time
