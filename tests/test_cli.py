import pytest

from wmir.cli import main, parse_settings
from wmir.settings import EvaluateSettings


def parse_evaluate_settings(*arguments):
    return parse_settings("evaluate", arguments)


def test_empty_arguments_produce_default_settings():
    assert parse_evaluate_settings() == EvaluateSettings()


def test_flags_override_configs_and_later_configs_override_earlier(tmp_path):
    (tmp_path / "custom.yaml").write_text("model: {pretrained: custom}\ndata: {limit: 5, seed: 1}")
    settings = parse_evaluate_settings("--data.limit", "9", "--config", "detr", f"--config={tmp_path / 'custom.yaml'}")
    assert (settings.model.family, settings.model.pretrained) == ("detector", "custom")
    assert (settings.data.limit, settings.data.seed) == (9, 1)


@pytest.mark.parametrize("text", ["{entity}", "Q: {entity} #1", "007", "no", "1e5", "[x]"])
def test_string_options_are_not_parsed_as_yaml(text):
    settings = parse_evaluate_settings("--data.prompt", text, "--data.root", text, "--out", text)
    assert settings.data.prompt == settings.data.root == settings.out == text


@pytest.mark.parametrize("text", ["Mug, Arm Chair", "[Mug, Arm Chair]"])
def test_entities_option_parses_list(text):
    assert parse_evaluate_settings("--data.entities", text).data.entities == ["Mug", "Arm Chair"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "command"),
        ("evalute", "invalid choice"),
        ("evaluate --data.limt 3", "did you mean --data.limit?"),
        ("evaluate --limit 3", "did you mean --data.limit?"),
        ("evaluate --model detr", "--model.pretrained"),
        ("evaluate --data.limit many", "data.limit"),
        ("evaluate --data.split val", "one of (all, train, validation, test), not val"),
        ("evaluate --data.limit 0", "at least 1"),
        ("evaluate --threshold 50", "IoU from 0"),
        ("evaluate --buckets.tiny 0.5", "increasing"),
        ("evaluate --model.template Where?", "{phrase}"),
        ("evaluate --config nope", "one of: "),
        ("evaluate --config typo.yaml", "data.limt; did you mean data.limit?"),
        ("evaluate --config broken.yaml", "broken.yaml"),
        ("evaluate --config prose.yaml", "expected options"),
        ("evaluate --data.root nowhere", "does not exist"),
        ("evaluate --model.pretrained ./nowhere", "no such directory"),
        ("evaluate --checkpoint .", "not a checkpoint"),
        ("train", "needs --data.root"),
        ("train --data.root sample --strategy fsdp", "no sharded training"),
        ("train --data.root sample --data.split test", "data.split must be"),
        ("train --data.root sample --batch_size 2", "did you mean --train.batch_size?"),
        ("train --data.root sample --train.learning_rate 0", "positive"),
        ("merge --out x", "checkpoint"),
        ("evaluate --zoom off", "tiles, auto), not off"),
        ("evaluate --checkpoint nowhere", "does not exist"),
        ("report", "RUN is missing"),
        ("report a b", "'b' belongs to no option"),
        ("compare a", "two or more"),
        ("gallery . --outcome wrong", "one of"),
        ("ground prose.yaml", "PHRASE is missing"),
        ("ground prose.yaml Mug", "cannot read the image"),
        ("evaluate --wandb team/grounding", "WANDB_ENTITY names a team"),
        ("evaluate --out", "needs a value"),
        ("evaluate --model.family gpt", "must be one of"),
    ],
)
def test_invalid_arguments_exit_with_one_line_error(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("data:\n  limt: 3")
    (tmp_path / "broken.yaml").write_text("data: [\n")
    (tmp_path / "prose.yaml").write_text("hello")
    with pytest.raises(SystemExit) as raised:
        main(arguments.split())
    assert message in raised.value.code
    assert "\n" not in raised.value.code
    assert not (tmp_path / "runs").exists()
