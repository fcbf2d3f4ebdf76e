"""Loading a detector's config without a network request."""

from typing import Any

from transformers import AutoConfig, PreTrainedConfig, TimmBackboneConfig

from wmir.models.pretrained import get_hub_options, load_component, report_load_errors


def load_detector_config(name: str | None, revision: str | None) -> Any:
    """Return the config of the checkpoint `name`.

    For a `backbone` with `backbone_kwargs`, transformers asks the hub whether it names a repository, even for a local
    directory and in offline mode. The config's `use_timm_backbone` already determines that.
    """
    with report_load_errors(name):
        values, _ = PreTrainedConfig.get_config_dict(name, **get_hub_options(name, revision))
        names_timm_model = values.get("backbone") and values.get("use_timm_backbone", True)
        if names_timm_model and values.get("backbone_kwargs") and not values.get("backbone_config"):
            values["backbone_config"] = TimmBackboneConfig(backbone=values["backbone"], **values["backbone_kwargs"])
            return AutoConfig.for_model(**values)
    return load_component(AutoConfig, name, revision)
