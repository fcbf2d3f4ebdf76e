"""From pooled visual features and the question to the answers' logits."""

import torch
from torch import nn
from torch.nn import functional


class Standardization(nn.BatchNorm1d):
    """Batch normalization of the last axis, which also takes a batch of one row.

    Pooled features and question vectors vary little around a large mean. Without this, learning barely starts.
    """

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        rows = values.flatten(0, -2)
        if len(rows) > 1:
            return super().forward(rows).view_as(values)
        return functional.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias).view_as(values)


class Fusion(nn.Module):
    """Standardizes visual features, lets a question scale them, and concatenates the two. `question_width` may be 0."""

    def __init__(self, visual_width: int, question_width: int) -> None:
        super().__init__()
        self.width = visual_width + question_width
        self.standardization = Standardization(visual_width)
        self.scale = nn.Linear(question_width, visual_width) if question_width else None

    def forward(self, visual: torch.Tensor, question: torch.Tensor) -> torch.Tensor:
        """Map [questions, panels, visual width] and [questions, question width] to [questions, panels, width]."""
        visual = self.standardization(visual)
        if not self.scale:
            return visual
        scaled = visual * (1 + self.scale(question))[:, None]
        return torch.cat([scaled, question[:, None].expand(-1, visual.shape[1], -1)], 2)


class AnswerLayer(nn.Module):
    """One hidden layer. Several panels first pass through a shared layer, whose maximum and mean ignore their order."""

    def __init__(
        self, visual_width: int, question_width: int, hidden_width: int, panel_count: int, answer_count: int
    ) -> None:
        super().__init__()
        self.panel_fusion = None
        if visual_width and panel_count > 1:
            self.panel_fusion = Fusion(visual_width, question_width)
            self.panel_layer = nn.Linear(self.panel_fusion.width, hidden_width // 2)
            visual_width = 2 * self.panel_layer.out_features
        self.fusion = Fusion(visual_width, question_width) if visual_width else None
        self.layers = nn.Sequential(
            nn.Linear(visual_width + question_width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, answer_count)
        )

    def forward(self, visual: torch.Tensor | None, question: torch.Tensor) -> torch.Tensor:
        if not self.fusion:
            return self.layers(question)
        if self.panel_fusion:
            panels = functional.relu(self.panel_layer(self.panel_fusion(visual, question)))
            visual = torch.cat([panels.amax(1, keepdim=True), panels.mean(1, keepdim=True)], 2)
        return self.layers(self.fusion(visual, question)[:, 0])
