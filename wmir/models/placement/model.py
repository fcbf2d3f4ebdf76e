"""The `placement_network` family: a `PlacementNetwork`, its detector and its datastore."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import batched, groupby
from typing import Any, ClassVar, Self

import torch
from torch.nn import functional

from wmir.answers import Answer
from wmir.data.placement.words import Outcome, split_caption
from wmir.errors import WmirError
from wmir.models.model import Datastore
from wmir.models.placement.augmentation import SIDE_WORDS, augment_batch
from wmir.models.placement.encoders import Encoding
from wmir.models.placement.generation import Caption, generate_captions
from wmir.models.placement.inputs import PlacementBatch, SceneTensors, preprocess_scene
from wmir.models.placement.layers import HEAD_WIDTH
from wmir.models.placement.neighbors import NeighborIndex, Retrieval
from wmir.models.placement.network import NNFCM_VARIANTS, VARIANTS, LossTerms, PlacementNetwork, shift_targets
from wmir.models.placement.obstacles import ObstacleDetector
from wmir.models.placement.vocabulary import END_ID, PADDING_ID, Vocabulary
from wmir.models.pretrained import Pretrained
from wmir.models.scratch import FittingData, NetworkConfig, ScratchModel, TunedDatastore
from wmir.settings import ModelSettings, ScoringProtocol
from wmir.settings.validation import require_option

_LOSS_WEIGHTS = {"caption": 15, "info_nce": 4, "collision": 30}
_CANDIDATES = {"neighbor_weight": (0.25, 0.1, 0.5, 0.75), "neighbor_count": (16, 4, 64), "temperature": (10, 1, 100)}
_SCENES_PER_BATCH = 32
_REPORTED_NEIGHBORS = 3
_DIGITS = 2
_DEPTH_KINDS = {True: "16 bits or more", False: "8 bits"}


class PlacementModel(ScratchModel[Outcome]):
    """`model.pretrained` names the detector of obstacles."""

    tasks = ("placement",)
    defaults: ClassVar[dict[str, Any]] = {
        "pretrained": "facebook/detr-resnet-50",
        "variant": "full",
        "image_size": 112,
        "channels": 64,
    }
    shared_options = (*ScratchModel.shared_options, "neighbor_weight")
    variants = VARIANTS
    max_datastore_examples = 5000
    batch_budget = 128
    network: PlacementNetwork
    _neighbors: tuple[NeighborIndex, Retrieval] | None = None

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        for name in ("image_size", "channels"):
            value = getattr(settings, name) or 0
            require_option(value % HEAD_WIDTH == 0, f"model.{name}", value, f"a multiple of {HEAD_WIDTH}")
        if settings.neighbor_weight is not None and settings.variant not in (None, *NNFCM_VARIANTS):
            raise WmirError(f"model.neighbor_weight does not apply to the variant {settings.variant}")
        return super().get_defaults(pretrained, settings, answer_size)

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self.preprocess = partial(preprocess_scene, side=int(settings.image_size or 0))
        self.has_datastore = settings.variant in NNFCM_VARIANTS
        self._feature_width = 0
        if settings.variant in NNFCM_VARIANTS:
            self.vision_encoder = detector = ObstacleDetector(settings, devices)
            self._feature_width, self.feature_version = detector.feature_width, detector.version

    def create_config(self, targets: Sequence[tuple[str, Outcome]], previous: NetworkConfig | None) -> NetworkConfig:
        outcomes = {outcome for _, outcome in targets}
        captions = [split_caption(outcome.caption) for outcome in outcomes]
        depth_kinds = {outcome.has_precise_depth for outcome in outcomes}
        if len(depth_kinds) > 1:
            raise WmirError(
                "the training data has depth images of 8 bits and of 16 bits; a network reads only one kind"
            )
        previous = previous or {"words": [], "max_length": 0}
        has_labels = any(outcome.collision is not None for outcome in outcomes)
        return {
            "words": [*previous["words"], *sorted(set().union(*captions).difference(previous["words"]))],
            "max_length": max(previous["max_length"], *map(len, captions)),
            "predicts_collisions": has_labels,
            "has_precise_depth": depth_kinds.pop(),
        }

    def build_network(self, config: NetworkConfig) -> torch.nn.Module:
        self._config, self._vocabulary = config, Vocabulary(config["words"])
        self._may_mirror = not any(side_word in word for word in config["words"] for side_word in SIDE_WORDS)
        sizes = int(self.settings.channels or 0), int(self.settings.image_size or 0)
        network: Any = PlacementNetwork(str(self.settings.variant), *sizes, self._feature_width, len(self._vocabulary))
        return network.to(memory_format=torch.channels_last)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        return 1 + len(prompts)

    def prepare_for_training(self) -> None:
        self._neighbors = None  # a datastore belongs to the weights that it was built with

    @torch.no_grad()
    def answer(self, scenes: Sequence[SceneTensors], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        encoding = self._encode_placements(scenes, prompts)
        captions = generate_captions(self.network.decoder, encoding.tokens, self._config["max_length"], self._neighbors)
        scores = functional.logsigmoid(encoding.logits[:, : self._config["predicts_collisions"]]).tolist()
        maps: list[Any] = [[]] * len(captions)
        if encoding.maps is not None:
            maps = encoding.maps.cpu().double().round(decimals=_DIGITS).tolist()
        answers = map(self._build_answer, captions, scores, maps, strict=True)
        return [[next(answers) for _ in scene_prompts] for scene_prompts in prompts]

    def loss(self, scenes: Sequence[SceneTensors], targets: Sequence[Mapping[str, Outcome]]) -> torch.Tensor:
        outcomes = [outcome for scene_targets in targets for outcome in scene_targets.values()]
        batch = self._build_batch(scenes, targets)
        if self.network.training:
            batch = augment_batch(batch, self._may_mirror)
        target_ids = self._vocabulary.encode_captions(outcome.caption for outcome in outcomes).to(self.device)
        collisions = [torch.nan if outcome.collision is None else float(outcome.collision) for outcome in outcomes]
        terms: LossTerms = self.network(batch, target_ids, torch.tensor(collisions, device=self.device))
        self.loss_terms = {name: term.detach() for name, term in terms._asdict().items()}
        return torch.stack([_LOSS_WEIGHTS[name] * term for name, term in terms._asdict().items()]).sum()

    def fit_datastore(self, data: FittingData[Outcome]) -> TunedDatastore:
        """Each of k, T and λ in turn takes its best value for the latest values of the others."""
        entries = []
        for scenes, items in _batch_by_scene((example.pixels, example) for example in data.examples):
            prompts = [list(dict.fromkeys(example.prompt for example in examples)) for examples in items]
            placements = [(index, prompt) for index, scene_prompts in enumerate(prompts) for prompt in scene_prompts]
            rows = [placements.index((index, item.prompt)) for index, examples in enumerate(items) for item in examples]
            captions = [example.target.caption for examples in items for example in examples]
            entries.append(self._compute_entries(self._encode_placements(scenes, prompts).tokens[rows], captions))
        states, word_ids = map(torch.cat, zip(*entries, strict=True))
        index = NeighborIndex(states, word_ids)
        token_batches = [self._encode_placements(*batch).tokens for batch in _batch_by_scene(data.validation_queries)]

        @cache
        def compute_score(retrieval: Retrieval) -> float:
            generate = partial(generate_captions, max_length=self._config["max_length"], neighbors=(index, retrieval))
            captions = (caption for tokens in token_batches for caption in generate(self.network.decoder, tokens))
            return data.compute_score([Answer(self._vocabulary.decode_caption(item.word_ids)) for item in captions])

        candidates: dict[str, Any] = dict(_CANDIDATES)
        if self.settings.neighbor_weight is not None:
            candidates["neighbor_weight"] = (self.settings.neighbor_weight,)
        best = Retrieval(**{name: values[0] for name, values in candidates.items()})
        for name, values in candidates.items():
            best = max((best._replace(**{name: value}) for value in values), key=compute_score)
        tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in best._asdict().items()}
        return TunedDatastore(tensors | {"states": states, "word_ids": word_ids}, best._asdict(), compute_score(best))

    def set_datastore(self, datastore: Datastore, previous: Self | None) -> None:
        count, temperature, weight = (float(datastore[name]) for name in Retrieval._fields)
        if self.settings.neighbor_weight is not None:
            weight = self.settings.neighbor_weight
        index = NeighborIndex(datastore["states"].to(self.device), datastore["word_ids"].to(self.device))
        self._neighbors = (index, Retrieval(int(count), temperature, weight)) if weight else None
        self._stored_word_ids = datastore["word_ids"].tolist()

    def _build_batch(self, scenes: Sequence[SceneTensors], prompts: Sequence[Collection[str]]) -> PlacementBatch:
        expected_kind = self._config["has_precise_depth"]
        if any(scene.depth_kinds != {expected_kind} for scene in scenes):
            raise WmirError(
                f"the network was trained on depth images of {_DEPTH_KINDS[expected_kind]}, "
                f"but a depth image has {_DEPTH_KINDS[not expected_kind]}"
            )
        obstacles = None
        if self._feature_width:
            obstacles = self.vision_encoder(torch.stack([scene.detector_pixels for scene in scenes]).to(self.device))
        return PlacementBatch.stack_scenes(scenes, prompts, obstacles, self.device)

    def _encode_placements(self, scenes: Sequence[SceneTensors], prompts: Sequence[Collection[str]]) -> Encoding:
        encoding: Encoding = self.network.encoder(self._build_batch(scenes, prompts))
        self.require_finite([encoding.tokens, encoding.logits])
        return encoding

    def _compute_entries(self, tokens: torch.Tensor, captions: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the decoder's state before each true word, and that word."""
        target_ids = self._vocabulary.encode_captions(captions).to(self.device)
        decoder = self.network.decoder
        states = decoder(shift_targets(target_ids), decoder.create_cache(tokens)).states
        is_word = target_ids != PADDING_ID
        return states[is_word].half(), target_ids[is_word].int()

    def _build_answer(self, caption: Caption, scores: list[float], attention_map: list[list[float]]) -> Answer:
        weights: dict[str, float] = defaultdict(float)
        for entry, weight in caption.entry_weights.items():
            weights[self._get_stored_caption(entry)] += weight
        best_texts = sorted(weights, key=weights.__getitem__, reverse=True)[:_REPORTED_NEIGHBORS]
        neighbors = tuple((text, round(weights[text] / sum(weights.values()), _DIGITS)) for text in best_texts)
        text = self._vocabulary.decode_caption(caption.word_ids)
        return Answer(text, scores=tuple(scores), attention=tuple(map(tuple, attention_map)), neighbors=neighbors)

    def _get_stored_caption(self, entry: int) -> str:
        start = entry
        while start and self._stored_word_ids[start - 1] != END_ID:
            start -= 1
        return self._vocabulary.decode_caption(self._stored_word_ids[start : start + self._config["max_length"]])


def _batch_by_scene[T](pairs: Iterable[tuple[SceneTensors, T]]) -> Iterator[tuple[list[SceneTensors], list[list[T]]]]:
    """Yield batches of scenes, each with the items of its consecutive `pairs`."""
    groups = ((scene, [item for _, item in group]) for scene, group in groupby(pairs, lambda pair: pair[0]))
    for batch in batched(groups, _SCENES_PER_BATCH, strict=False):
        yield [scene for scene, _ in batch], [items for _, items in batch]
