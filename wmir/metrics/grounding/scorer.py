"""The scorer of boxes: match rate and mean IoU."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from wmir.answers import Answer, Query
from wmir.boxes import DECIMALS, EDGES, NO_BOX, Box
from wmir.data.schema import find_first_occurrences
from wmir.data.splits import SPLITS
from wmir.metrics.grounding.matching import Pairing, pair_as_study, pair_instances
from wmir.metrics.scorer import Category, MetricSpec, Scorer
from wmir.settings import ScoringSettings, SizeBuckets

OTHER_THRESHOLDS = {threshold: f"match_rate_at/{threshold}" for threshold in (0.25, 0.75)}  # with their metric's name
_KEY_DECIMALS = DECIMALS // 2  # a spreadsheet may have rounded a box


class GroundingScorer(Scorer):
    """Its `references` are `Benchmark.targets`.

    A scored row also has `instances`, the predicted `box` or None, `iou`, `best_iou`, `match` and `size`.
    """

    metric_specs = (
        MetricSpec("match_rate", "Match rate", is_binary=True, short_label="Match"),
        MetricSpec("mean_iou", "Mean IoU"),
    )
    statistic_columns = ("iou", "best_iou", *EDGES)
    group_columns = ("size", "entity", "word", "split", "room", "parent", "instances", "frame")
    category = Category("entity", "entities")

    def __init__(self, references: pd.DataFrame, settings: ScoringSettings) -> None:
        super().__init__(references, settings)
        targets = self.references
        self._first_occurrences = find_first_occurrences(targets)
        is_first = pd.Series(self._first_occurrences == np.arange(len(targets)))
        instance_counts = is_first.groupby([targets["image"], targets["prompt"]], sort=False).transform("sum")
        self.references = targets.assign(instances=instance_counts)
        self._boxes = targets[EDGES].to_numpy(float)
        self._is_scored = targets["scored"].to_numpy(bool)
        self._crowds = targets["crowds"].tolist() if "crowds" in targets else None
        self._skipped_counts = targets["skipped_count"].tolist() if "skipped_count" in targets else None

    def compute_row_statistics(self, answers: Mapping[Query, Answer]) -> list[tuple[float, ...]]:
        statistics: list[tuple[float, ...]] = []
        for query, answer in answers.items():
            row_indices = self.row_indices[query]
            object_indices = self._first_occurrences[row_indices].tolist()
            pairings = self._pair_objects(answer.boxes, list(dict.fromkeys(object_indices)))
            for row_index, object_index in zip(row_indices.tolist(), object_indices, strict=True):
                if self._is_scored[row_index]:
                    box, iou, best_iou = pairings[object_index]
                    statistics.append((row_index, iou, best_iou, *(box or NO_BOX)))
        return statistics

    def build_rows(self, indices: np.ndarray, statistics: pd.DataFrame) -> pd.DataFrame:
        rows = super().build_rows(indices, statistics[["iou", "best_iou"]])
        boxes = [None if math.isnan(box[0]) else tuple(box) for box in statistics[EDGES].to_numpy().tolist()]
        return rows.assign(
            box=pd.Series(boxes, dtype=object),
            match=rows["iou"] > self.settings.threshold,
            size=assign_size_buckets(rows["area"], self.settings.buckets),
        )

    @classmethod
    def select_statistics(cls, rows: pd.DataFrame) -> pd.DataFrame:
        statistics = {"match_rate": rows["match"]}
        statistics |= {name: rows["best_iou"] > threshold for threshold, name in OTHER_THRESHOLDS.items()}
        return pd.DataFrame(statistics | {"mean_iou": rows["iou"], "answer_rate": rows["box"].notna()})

    @classmethod
    def get_group_labels(cls, rows: pd.DataFrame, column: str) -> Any:
        match column:
            case "word" | "room":
                return rows[column].mask(rows[column] == "")
            case "split":
                return pd.Categorical(rows["split"], SPLITS)
            case "parent":
                return _label_mask(rows["parent"] != "", "without_parent", "with_parent")
            case "instances":
                return _label_mask(rows["instances"] > 1, "one", "several")
            case "frame":
                return _label_mask(rows["cut"], "whole", "cut")
        return rows[column]

    @classmethod
    def build_pairing_keys(cls, runs: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
        """A row is identified by its image, entity type, box and, in a table, its phrase, but not by its prompt.

        The word counts too if every run queries objects by several words.
        """
        object_keys, word_keys = [], []
        for rows in runs:
            phrases = rows["phrase"].where(rows["phrase"] != "", rows["entity"])
            keys = rows[["image", "entity"]].join(rows[EDGES].round(_KEY_DECIMALS)).assign(phrase=phrases)
            keys_with_word = keys.assign(word=rows["word"])
            # Two objects of one type may have the same box.
            occurrences = keys_with_word.groupby(list(keys_with_word)).cumcount()
            object_keys.append(keys.assign(occurrence=occurrences))
            word_keys.append(keys_with_word.assign(occurrence=occurrences))
        have_several_words = all(keys.duplicated().any() for keys in object_keys)
        return word_keys if have_several_words else object_keys

    def _pair_objects(self, boxes: Sequence[Box], indices: list[int]) -> dict[int, Pairing]:
        """Return the pairing of each of one query's objects, which are the `references` at `indices`."""
        targets, threshold = self._boxes[indices].tolist(), self.settings.threshold
        if self.settings.protocol == "study":
            pairings = [pair_as_study(boxes, target, threshold) for target in targets]
        else:
            crowds = [(x1, y1, x2, y2) for x1, y1, x2, y2 in self._crowds[indices[0]]] if self._crowds else []
            skipped_count = self._skipped_counts[indices[0]] if self._skipped_counts else 0
            pairings = pair_instances(boxes, targets, crowds, skipped_count, threshold)
        return dict(zip(indices, pairings, strict=True))


def assign_size_buckets(areas: pd.Series, buckets: SizeBuckets) -> pd.Series:
    bounds = asdict(buckets)
    return pd.cut(areas, [0, *bounds.values(), np.inf], right=False, labels=[*bounds, "large"])


def _label_mask(mask: pd.Series, false_label: str, true_label: str) -> pd.Categorical:
    return pd.Categorical.from_codes(mask.astype(int), [false_label, true_label])
