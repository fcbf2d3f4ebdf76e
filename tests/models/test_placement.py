import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from wmir.models.placement import neighbors
from wmir.models.placement.decoders import LstmDecoder, MultimodalDecoder
from wmir.models.placement.generation import generate_captions
from wmir.models.placement.inputs import compute_heights
from wmir.models.placement.neighbors import NeighborIndex, Retrieval
from wmir.models.placement.network import compute_info_nce
from wmir.models.placement.vocabulary import END_ID


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def generate_uncached(decoder, tokens, max_length, states, word_ids, retrieval):
    """Decode one caption from its start for each word, with the specification's formula and a full sort."""
    prefix = [END_ID]
    for _ in range(max_length):
        decoding = decoder(torch.tensor([prefix]), decoder.create_cache(tokens[None]))
        probabilities = (1 - retrieval.neighbor_weight) * decoding.logits[0, -1].softmax(0)
        distances = (states - decoding.states[0, -1]).square().sum(1)
        nearest = distances.argsort()[: retrieval.neighbor_count]
        for entry, weight in zip(nearest, (-distances[nearest] / retrieval.temperature).softmax(0), strict=True):
            probabilities[word_ids[entry]] += retrieval.neighbor_weight * weight
        if probabilities.argmax() == END_ID:
            break
        prefix.append(int(probabilities.argmax()))
    return prefix[1:]


@pytest.mark.parametrize("decoder_class", [MultimodalDecoder, LstmDecoder])
@pytest.mark.parametrize("neighbor_weight", [0, 0.4])
@torch.no_grad()
def test_batched_cached_decoding_equals_uncached(decoder_class, neighbor_weight):
    decoder, tokens = decoder_class(32, 6).eval(), 3 * torch.randn(12, 6, 32)
    for parameter in decoder.parameters():
        parameter.mul_(4 if parameter.ndim > 1 else 1)  # so that the captions differ
    states, word_ids, retrieval = torch.randn(300, 32), torch.randint(6, (300,)), Retrieval(5, 3, neighbor_weight)
    search = (NeighborIndex(states, word_ids), retrieval) if neighbor_weight else None
    expected = [generate_uncached(decoder, row, 8, states, word_ids, retrieval) for row in tokens]
    assert [caption.word_ids for caption in generate_captions(decoder, tokens, 8, search)] == expected
    assert len(set(map(tuple, expected))) > 2


@pytest.mark.parametrize(("entry_count", "count"), [(1, 4), (33, 64), (1000, 1), (5001, 16), (5001, 256)])
def test_search_equals_brute_force(entry_count, count, monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_DISTANCES", 2**14)
    states, queries = torch.randn(entry_count, 16), torch.randn(9, 16)
    states[: entry_count // 2] = states[0].clone()  # ties
    distances, indices = NeighborIndex(states, torch.zeros(entry_count)).find_neighbors(queries, count)
    expected = cdist(queries, states, "sqeuclidean")
    np.testing.assert_allclose(distances, np.sort(expected)[:, :count], atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(expected, indices.numpy(), 1), distances, atol=1e-4)
    assert all(len(set(row)) == len(row) for row in indices.tolist())


def test_info_nce_equals_its_formula():
    images, texts = torch.randn(2, 5, 8)
    terms = np.exp((1 - cdist(images, texts, "cosine")) / 0.07)
    expected = np.mean([-np.log(terms.diagonal() / terms.sum(axis)) for axis in (0, 1)])
    assert compute_info_nce(images, texts).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("unit", [1, 1000])
def test_heights_need_neither_the_camera_nor_the_unit(unit):
    y, x = np.indices((64, 64)) - 32
    rays = np.stack([x / 70, y / 70, np.ones(x.shape)], 2)
    expected = np.zeros((64, 64))
    expected[8:20, 30:50], expected[:, :10] = 0.125, -1
    depth = 0.8 * (1 - expected) / (rays @ [0.1, 0.4, 0.911])
    np.testing.assert_allclose(compute_heights(unit * depth, 0.12), expected, atol=1e-4)
