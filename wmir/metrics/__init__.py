"""From answers to metrics, intervals and paired tests. This package imports no model."""

lazy from wmir.metrics.grounding.metric import GroundingMetric  # torchmetrics takes seconds to import

__all__ = ["GroundingMetric"]
