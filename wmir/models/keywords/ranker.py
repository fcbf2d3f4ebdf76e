"""The `keyword_ranker` family: gradient-boosted trees that score candidate words from many signals."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, ClassVar, Self

import lightgbm
import numpy as np
import torch

from wmir.answers import Answer
from wmir.data.keywords.documents import split_prompt
from wmir.errors import WmirError
from wmir.hashing import hash_keys
from wmir.models.keywords.associations import Associations, normalize_rows
from wmir.models.keywords.corpus import Corpus, count_lemmas, decode_text, encode_text
from wmir.models.keywords.embeddings import ImageEncoder, TextEmbeddings
from wmir.models.keywords.model import KeywordModel, rank_words
from wmir.models.keywords.signals import Candidates, compute_candidates
from wmir.models.model import Datastore
from wmir.models.scratch import FittingData, TunedDatastore
from wmir.settings import ModelSettings, ScoringProtocol

_FOLD_COUNT = 10
_MAX_ITEMS_PER_FOLD = 500
_TREE_COUNTS = (200, 400, 800, 1200)
_BOOSTING_OPTIONS = {
    "objective": "binary",
    "learning_rate": 0.03,
    "num_leaves": 24,
    "feature_fraction": 0.3,
    "extra_trees": True,
    "lambda_l2": 10,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_MAX_ROWS_PER_LEAF = 150


class KeywordRanker(KeywordModel):
    """`model.pretrained` embeds the images, and `model.phrase_encoder` the words and titles."""

    defaults: ClassVar[dict[str, Any]] = {
        "pretrained": "facebook/dinov2-small",
        "phrase_encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "image_size": 168,
        "variant": "full",
    }
    companion_options = ("phrase_encoder",)
    variants = ("full", "no_image")

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self._text_embeddings = TextEmbeddings(str(settings.phrase_encoder))
        self._image_encoder = None
        self.preprocess = lambda image: None
        if settings.variant != "no_image":
            self._image_encoder = ImageEncoder(settings, self.device, self.dtype)
            self.preprocess = self._image_encoder.resize_image

    def fit_datastore(self, data: FittingData[str]) -> TunedDatastore:
        examples, image_batches = [], []
        for batch in batched(data.examples, self.batch_budget, strict=False):
            image_batches.append(self._embed_images([example.pixels for example in batch]))
            examples += [example._replace(pixels=None) for example in batch]
        environments, _, prompts, targets = zip(*examples, strict=True)
        corpus = Corpus.count_words(targets, prompts)
        embeddings = {
            "images": np.concatenate(image_batches),
            "titles": self._embed_titles(prompts),
            "word_embeddings": self._text_embeddings.embed_texts(corpus.words),
        }
        tensors = corpus.to_tensors() | {name: torch.from_numpy(values).half() for name, values in embeddings.items()}
        self._load_tensors(tensors)

        signals, labels = [], []
        for index, candidates in self._iterate_held_out_candidates(environments, prompts, data.seed):
            signals.append(candidates.signals)
            labels.append(np.isin(candidates.words, targets[index].split()))
        dataset = lightgbm.Dataset(np.concatenate(signals), np.concatenate(labels))
        leaf_size = min(_MAX_ROWS_PER_LEAF, len(signals) // 10 + 1)
        options = _BOOSTING_OPTIONS | {"seed": data.seed, "min_data_in_leaf": leaf_size}
        self._trees = lightgbm.train(options, dataset, max(_TREE_COUNTS))

        validation: list[Candidates] = []
        for queries in batched(data.validation_queries, self.batch_budget, strict=False):
            validation += self._compute_candidates(*zip(*queries, strict=True))
        scores = {count: data.compute_score(self._rank_candidates(validation, count)) for count in _TREE_COUNTS}
        tree_count = max(scores, key=scores.__getitem__)
        tensors["trees"] = encode_text(self._trees.model_to_string(tree_count))
        return TunedDatastore(tensors, {"trees": tree_count}, scores[tree_count])

    def set_datastore(self, datastore: Datastore, previous: Self | None) -> None:
        self._load_tensors(datastore)
        self._trees = lightgbm.Booster(model_str=decode_text(datastore["trees"]))

    def annotate_images(self, pixels: Sequence[Any], prompts: Sequence[str]) -> list[Answer]:
        return self._rank_candidates(self._compute_candidates(pixels, prompts))

    def _load_tensors(self, tensors: Datastore) -> None:
        corpus = Corpus.from_tensors(tensors)
        images, titles, words = (tensors[name].float().numpy() for name in ("images", "titles", "word_embeddings"))
        self._text_embeddings.add_embeddings(corpus.words, words)
        self._mean_image, self._mean_title, self._mean_word = (values.mean(0) for values in (images, titles, words))
        self._images, self._titles = (
            normalize_rows(images - self._mean_image),
            normalize_rows(titles - self._mean_title),
        )
        self._words = normalize_rows(words - self._mean_word)
        self._associations = Associations(corpus, self._images, self._titles, self._words)

    def _iterate_held_out_candidates(
        self, environments: Sequence[str], prompts: Sequence[str], seed: int
    ) -> Iterator[tuple[int, Candidates]]:
        """Yield training items' candidates from the other folds, so that no signal has the item's caption in it."""
        names, codes = np.unique(environments, return_inverse=True)
        if len(names) < 2:
            raise WmirError("a keyword ranker needs two or more documents in the training split")
        folds = hash_keys(names, "fold", seed).argsort().argsort()[codes] % _FOLD_COUNT
        for fold in np.unique(folds):
            others = np.flatnonzero(folds != fold)
            corpus = self._associations.corpus.select_items(others)
            associations = Associations(corpus, self._images[others], self._titles[others], self._words)
            indices = np.flatnonzero(folds == fold)
            for index in np.random.default_rng(seed).permutation(indices)[:_MAX_ITEMS_PER_FOLD].tolist():
                image, title = self._images[index], self._titles[index]
                yield index, compute_candidates(associations, image, title, prompts[index], self._embed_words)

    def _compute_candidates(self, pixels: Sequence[Any], prompts: Sequence[str]) -> list[Candidates]:
        images = normalize_rows(self._embed_images(pixels) - self._mean_image)
        titles = normalize_rows(self._embed_titles(prompts) - self._mean_title)
        self._text_embeddings.embed_texts([word for prompt in prompts for word in count_lemmas(prompt)])  # in one batch
        items = zip(images, titles, prompts, strict=True)
        return [compute_candidates(self._associations, *item, self._embed_words) for item in items]

    def _rank_candidates(self, items: Iterable[Candidates], tree_count: int | None = None) -> list[Answer]:
        return [
            rank_words(words, np.asarray(self._trees.predict(signals, num_iteration=tree_count)))
            for words, signals in items
        ]

    def _embed_images(self, pixels: Sequence[Any]) -> np.ndarray:
        if not self._image_encoder:
            return np.zeros((len(pixels), 1), np.float32)
        embeddings = self._image_encoder.embed_images(pixels)
        self.require_finite([torch.from_numpy(embeddings)])
        return embeddings

    def _embed_titles(self, prompts: Sequence[str]) -> np.ndarray:
        return self._text_embeddings.embed_texts([split_prompt(prompt)[0] for prompt in prompts])

    def _embed_words(self, words: Sequence[str]) -> np.ndarray:
        return normalize_rows(self._text_embeddings.embed_texts(words) - self._mean_word)
