"""Every option, declared once. The command line and config files derive from these classes.

This package imports no large library, so that `--help` and usage errors are immediate.
"""

from wmir.settings.groups import (
    DEFAULT_TASK,
    SAMPLE,
    Accelerator,
    BoxFormat,
    Crowds,
    DataSettings,
    ModelSettings,
    Outcome,
    Precision,
    ScoringProtocol,
    ScoringSettings,
    SizeBuckets,
    SizeName,
    Zoom,
)
from wmir.settings.model_commands import (
    AskSettings,
    EvaluateSettings,
    GroundSettings,
    MergeSettings,
    RunSettings,
    SweepSettings,
    TrainSettings,
)
from wmir.settings.rendering import FURNITURE_DIRECTORY, Furniture, RenderSettings
from wmir.settings.report_commands import (
    CompareSettings,
    ExportSettings,
    GallerySettings,
    InspectSettings,
    OtherBuckets,
    ReadSettings,
    ReportSettings,
)
from wmir.settings.training import FitSettings, LoraSettings, WebSettings

__all__ = [
    "DEFAULT_TASK",
    "FURNITURE_DIRECTORY",
    "SAMPLE",
    "Accelerator",
    "AskSettings",
    "BoxFormat",
    "CompareSettings",
    "Crowds",
    "DataSettings",
    "EvaluateSettings",
    "ExportSettings",
    "FitSettings",
    "Furniture",
    "GallerySettings",
    "GroundSettings",
    "InspectSettings",
    "LoraSettings",
    "MergeSettings",
    "ModelSettings",
    "OtherBuckets",
    "Outcome",
    "Precision",
    "ReadSettings",
    "RenderSettings",
    "ReportSettings",
    "RunSettings",
    "ScoringProtocol",
    "ScoringSettings",
    "SizeBuckets",
    "SizeName",
    "SweepSettings",
    "TrainSettings",
    "WebSettings",
    "Zoom",
]
