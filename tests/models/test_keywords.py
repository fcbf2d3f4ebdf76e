"""The paper's model and the baselines against separate plain implementations of their formulas."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.sparse import csr_array
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks.baselines.kernel import compute_log_likelihood
from tests.support.keywords import ANIMALS, NOUNS
from wmir.models.keywords import kernel
from wmir.models.keywords.corpus import Corpus
from wmir.models.keywords.regions import compute_region_features
from wmir.models.keywords.topics import TopicModel, fit_topics
from wmir.models.registry import resolve_model
from wmir.settings import ModelSettings

WORDS = sorted([*ANIMALS, *NOUNS])


def load_model(family, variant, datastore):
    model = resolve_model(ModelSettings(family=family, variant=variant), task="keywords").load(torch.device("cpu"))
    model.set_datastore(datastore, None)
    return model


@pytest.mark.parametrize("block_size", [1, 700, 2**19])
def test_kernel_term_equals_the_formula_in_float64(monkeypatch, block_size):
    monkeypatch.setattr(kernel, "_BLOCK_SIZE", block_size)
    queries, items = torch.randn(18, 3, 4).double(), torch.randn(7, 5, 4).double()

    def compute_kernel(v, u, beta):
        return math.exp(-(math.dist(v, u) ** 2) / beta) / math.sqrt((2 * math.pi * beta) ** 4)

    for beta, actual in zip((0.7, 30), kernel.compute_log_likelihoods(queries, items, (0.7, 30)), strict=True):
        expected = [
            [math.prod(sum(compute_kernel(v, u, beta) for u in item) / 5 for v in query) for item in items.tolist()]
            for query in queries.tolist()
        ]
        np.testing.assert_allclose(actual, np.log(expected), rtol=1e-12)


def test_kernel_term_does_not_underflow():
    queries, items = torch.randn(2, 30, 46).double(), torch.randn(3, 30, 46).double()
    expected = [[compute_log_likelihood(query, item, 0.01) for item in items.numpy()] for query in queries.numpy()]
    np.testing.assert_allclose(kernel.compute_log_likelihoods(queries, items, [0.01])[0], expected, rtol=1e-12)


def test_region_features_have_known_values():
    pixels = np.zeros((160, 192, 3), np.uint8)
    pixels[:, :96, 0] = 255
    pixels[:80, 96:] = 255 * (np.arange(96) // 4 % 2)[:, None]  # vertical stripes with a wavelength of 8
    pixels[80:, 96:] = 255 * (np.arange(80) // 4 % 2)[:, None, None]
    features = compute_region_features(Image.fromarray(pixels)).reshape(5, 6, 46)
    red, vertical, horizontal = features[2, 1], features[0, 4], features[4, 4]
    # sRGB's red in CIELUV and in CIELAB under D65, and the DC coefficient of its luma.
    np.testing.assert_allclose(red[:9], [1, 0, 0, 53.24, 175.01, 37.76, 53.24, 80.09, 67.2], atol=0.1)
    np.testing.assert_allclose(red[9:], [*[0] * 9, 32 * 0.299, *[0] * 27], atol=0.02)
    assert vertical[9:12].tolist() == [0.5] * 3
    assert (vertical[27:39].argmax(), horizontal[27:39].argmax()) == (4, 6)
    assert (vertical[39:45].argmax(), horizontal[39:45].argmax()) == (0, 3)
    assert vertical[45] == pytest.approx(256 / 769)


def test_stored_topics_infer_as_the_fitted_model_does():
    counts = csr_array(np.random.default_rng(0).poisson(1, (30, 25)).astype(float))
    reference = LatentDirichletAllocation(20, max_iter=20, random_state=3).fit(counts)
    expected = reference.transform(counts[:4]) @ (reference.components_ / reference.components_.sum(1, keepdims=True))
    np.testing.assert_allclose(
        TopicModel(fit_topics(counts, 3)).compute_word_probabilities(counts[:4]), expected, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("variant", "beta", "alpha", "gamma"),
    [("full", 20, 0.6, 0.4), ("no_topics", 20, 0.3, 0), ("no_image", math.inf, 0.5, 0.2), ("lavrenko", 20, 1, 0)],
)
def test_relevance_model_ranks_as_a_loop_over_the_items(variant, beta, alpha, gamma):
    random, mu = np.random.default_rng(1), 3
    captions = [random.permutation(WORDS)[: random.integers(2, 9)].tolist() for _ in range(25)]
    documents = [random.choice(WORDS, random.integers(5, 30)).tolist() for _ in range(25)]
    regions, query = random.normal(3, 2, (25, 4, 6)).astype(np.float32), random.normal(3, 2, (4, 6)).astype(np.float32)
    corpus = Corpus.count_words(list(map(" ".join, captions)), list(map(", ".join, documents)))
    parameters = {"beta": beta, "mu": mu, "alpha": alpha, "gamma": gamma}
    datastore = corpus.to_tensors() | {name: torch.tensor(value) for name, value in parameters.items()}
    topics = random.gamma(1, size=(20, len(WORDS)))
    datastore |= {"regions": torch.tensor(regions), "topics": torch.tensor(topics)}
    [[answer]] = load_model("keyword_relevance", variant, datastore).answer([query], [["\n\ntiger, tiger, chair"]])

    query, regions = ((values - regions.mean((0, 1))) / regions.std((0, 1)) for values in (query, regions))
    likelihoods = [1 if beta == math.inf else math.exp(compute_log_likelihood(query, item, beta)) for item in regions]
    counts = Counter(word for caption in captions for word in caption)
    query_counts = csr_array([[{"tiger": 2, "chair": 1}.get(word, 0) for word in WORDS]])
    [topic_probabilities] = TopicModel(topics).compute_word_probabilities(query_counts)

    def compute_word_term(word, caption, document):
        if variant == "lavrenko":
            return (mu * counts[word] / counts.total() + caption.count(word)) / (mu + len(caption))
        caption_term = (mu * (word in caption) + counts[word]) / (mu + len(captions))
        return alpha * caption_term + (1 - alpha) * document.count(word) / len(document)

    def compute_score(word):
        items = zip(likelihoods, captions, documents, strict=True)
        score = sum(likelihood * compute_word_term(word, caption, document) for likelihood, caption, document in items)
        return score ** (1 - gamma) * topic_probabilities[WORDS.index(word)] ** gamma

    assert answer.text.split(", ") == sorted(WORDS, key=compute_score, reverse=True)


@pytest.mark.parametrize(
    ("variant", "expected"),
    [("tfidf", "zebra, wolf, horse, camel, goat"), ("title", "wolf, camel"), ("frequent", "goat, eagle, tiger")],
)
def test_baseline_gives_its_known_ranking(variant, expected):
    corpus = Corpus.count_words(
        ["goat tiger", "goat eagle", "goat", "goat"], ["goat, camel", "goat, horse", "goat, camel", ""]
    )
    prompt = "The wolves and the camels\n\nA goat, a goat, a goat, a zebra, a zebra and a horse."
    [[answer]] = load_model("keyword_baseline", variant, corpus.to_tensors()).answer([None], [[prompt]])
    assert answer.text == expected
