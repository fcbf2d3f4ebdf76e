"""The renderers, by task."""

from pkgutil import resolve_name

from wmir.report.renderer import ReportRenderer

# A task without an entry has the base class.
RENDERERS: dict[str, str | type[ReportRenderer]] = {
    "grounding": "wmir.report.grounding.renderer:GroundingRenderer",
    "questions": "wmir.report.questions:QuestionsRenderer",
    "keywords": "wmir.report.keywords:KeywordsRenderer",
    "placement": "wmir.report.placement:PlacementRenderer",
}


def get_renderer(task_name: str) -> ReportRenderer:
    renderer_class = RENDERERS.get(task_name, ReportRenderer)
    return resolve_name(renderer_class)() if isinstance(renderer_class, str) else renderer_class()
