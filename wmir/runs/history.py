"""A training run's logged values by step, and its best step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from wmir.runs.records import Validation

VALIDATION_PREFIX = "validation"


@dataclass(frozen=True)
class History:
    """Logged values by step. Step 0 has the base model's validation, if there is a base model.

    Attributes:
        metric_names: The validation metrics that rank steps. Each breaks the ties of those before it.
    """

    steps: dict[int, dict[str, float]]
    metric_names: Sequence[str]

    def add_values(self, step: int, values: Mapping[str, float]) -> None:
        self.steps.setdefault(step, {}).update(values)

    def is_validated(self, step: int) -> bool:
        return f"{VALIDATION_PREFIX}/{self.metric_names[0]}" in self.steps.get(step, {})

    def get_main_metric(self, step: int) -> float:
        """Return the first validation metric at `step`."""
        return self._get_metrics(step)[0]

    def list_validated_steps(self) -> list[int]:
        """Return the validated steps after step 0."""
        return [step for step in self.steps if step and self.is_validated(step)]

    def find_best_step(self) -> int:
        """Return the earliest of the trained steps with the highest metrics."""
        return max(self.list_validated_steps(), key=self._get_metrics)

    def count_validations_after(self, start_step: int) -> int:
        return sum(step > start_step for step in self.list_validated_steps())

    def summarize_validation(self) -> Validation:
        step, name = self.find_best_step(), self.metric_names[0]
        validation = {"step": step, name: self.get_main_metric(step)}
        if self.is_validated(0):
            validation[f"base_{name}"] = self.get_main_metric(0)
        return validation

    def build_table(self) -> pd.DataFrame:
        return pd.DataFrame.from_dict(self.steps, orient="index").sort_index().rename_axis("step")

    def _get_metrics(self, step: int) -> list[float]:
        return [self.steps[step][f"{VALIDATION_PREFIX}/{name}"] for name in self.metric_names]
