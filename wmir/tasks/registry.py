"""The tasks, by name."""

from pkgutil import resolve_name
from typing import Any

from wmir.errors import WmirError
from wmir.settings import DEFAULT_TASK
from wmir.tasks.task import Task

TASKS: dict[str, str | type[Task[Any, Any]]] = {
    "grounding": "wmir.tasks.grounding.task:GroundingTask",
    "questions": "wmir.tasks.questions.task:QuestionsTask",
    "keywords": "wmir.tasks.keywords:KeywordsTask",
    "placement": "wmir.tasks.placement:PlacementTask",
}


def register_task(task_class: type[Task[Any, Any]]) -> None:
    """Make a task available as `--task`."""
    TASKS[task_class.name] = task_class


def get_task(name: str | None) -> Task[Any, Any]:
    """Return the task `name`, or for None the default task."""
    name = name or DEFAULT_TASK
    if name not in TASKS:
        raise WmirError(
            f"task must be one of {', '.join(TASKS)}, not {name!r}; "
            "a task of your own needs the program that registers it"
        )
    task_class = TASKS[name]
    return resolve_name(task_class)() if isinstance(task_class, str) else task_class()
