"""`wmir ask`: one example of any task but grounding.

The lazy imports take seconds, so they resolve only after the inputs have been validated.
"""

import sys
from dataclasses import dataclass
from typing import Any

lazy import torch

from wmir.answers import Answer
from wmir.engine.loading import open_checkpoint, resolve_trained_model
from wmir.errors import WmirError
from wmir.results import describe_regression
from wmir.runs.trained import TrainedModel
from wmir.settings import DEFAULT_TASK, AskSettings
from wmir.tasks.registry import get_task
from wmir.tasks.task import Task
from wmir.terminal import escape_text
lazy from wmir.hardware import select_accelerator

_TASK_WITHOUT_CHECKPOINT = "questions"


@dataclass(frozen=True)
class AskResult:
    """A model's `answer` to `prompt`."""

    task: Task[Any, Any]
    prompt: str
    answer: Answer

    def to_json(self) -> dict[str, Any]:
        return {"prompt": self.prompt, "text": self.answer.text} | self.task.describe_answer(self.answer)

    def summary(self) -> str:
        return "\n".join(map(escape_text, self.task.format_answer(self.answer)))


def ask(settings: AskSettings) -> AskResult:
    """Load the model and query it once. What limits the answer's meaning is printed to standard error."""
    checkpoint = open_checkpoint(settings.checkpoint) if settings.checkpoint else None
    trained = checkpoint or TrainedModel.find_merged(settings.model.pretrained)
    task = get_task(settings.task or (trained.task if trained else _TASK_WITHOUT_CHECKPOINT))
    if task.name == DEFAULT_TASK:
        raise WmirError(f"the task is {DEFAULT_TASK}, whose command is `wmir ground IMAGE PHRASE...`")
    inputs, prompt = task.read_example(settings)

    accelerator = select_accelerator(settings.accelerator, 1)
    resolved = resolve_trained_model(settings.model, accelerator, task.name, checkpoint)
    resolved.require_weights()
    model = task.wrap_model(resolved.load(torch.device("cuda:0" if accelerator == "cuda" else accelerator)), None)
    model.estimate_cost([prompt])  # raises for an invalid prompt
    [[answer]] = model.answer([model.preprocess(inputs)], [[prompt]])
    if trained and (
        warning := describe_regression(trained.record.get("validation"), task.scorer_class.metric_specs[0])
    ):
        print(escape_text(f"{trained.directory}: {warning}"), file=sys.stderr)
    if answer.ignored:
        print(escape_text(f"The model was not trained on these words: {answer.ignored}"), file=sys.stderr)
    return AskResult(task, prompt, answer)
