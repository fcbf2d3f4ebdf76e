import json
import re
import shutil

import peft
import pytest
import sentencepiece
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.support import tiny
from tests.support.homes import create_image
from tests.support.language import RecordingDecoder, compute_unpacked_cogvlm_logits, generate_tokens
from wmir.errors import WmirError
from wmir.models import language
from wmir.models.cogvlm.codec import read_boxes
from wmir.models.cogvlm.config import CogVLMConfig
from wmir.models.cogvlm.layers import RMSNorm, Rotary
from wmir.models.cogvlm.network import CogVLMForCausalLM, compute_position_ids, compute_vision_expert_mask
from wmir.tasks.grounding.wrapping import wrap_grounder

VECTORS = tiny.COGVLM_VECTORS
GOLDEN = load_file(VECTORS / "tiny/cases.safetensors")
INPUTS = ("input_ids", "token_type_ids", "attention_mask", "images", "labels")
IMAGES = [create_image(0), create_image(1, (131, 57)), create_image(2, (40, 300))]
PHRASES = [["Mug", "Mug on the Dining Table", "Chair"], ["Television"], ["Chair", "a"]]


def get_golden_tensors(case):
    return {name.partition(".")[2]: tensor for name, tensor in GOLDEN.items() if name.startswith(f"{case}.")}


def assert_golden(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.fixture
def grounder(tiny_cogvlm):
    return tiny.load_grounder(tiny_cogvlm, max_tokens=12)


def test_preprocessing_matches_golden_vectors(grounder):
    pixels = grounder.preprocess(Image.open(VECTORS / "tiny/preprocess.png").convert("RGB"))
    assert_golden(language.normalize_for_clip(pixels), GOLDEN["preprocess.pixel_values"])


@pytest.mark.parametrize("case", ["short", "long", "batch"])
def test_forward_matches_golden_vectors(grounder, case):
    expected, vision_encoder = get_golden_tensors(case), grounder.network.model.vision
    token_mask = expected["attention_mask"].bool()
    with torch.no_grad():
        assert_golden(
            vision_encoder.transformer(vision_encoder.patch_embedding(expected["images"])), expected["vision_hidden"]
        )
        assert_golden(vision_encoder(expected["images"]), expected["vision_output"])
        output = grounder.network(**{name: expected[name] for name in INPUTS})
    assert torch.equal(compute_position_ids(expected["token_type_ids"], token_mask), expected["position_ids"])
    assert torch.equal(compute_vision_expert_mask(expected["token_type_ids"]), expected["vision_expert_mask"])
    assert_golden(output.logits[token_mask], expected["logits"][token_mask])
    assert_golden(output.loss, expected["loss"])


@pytest.mark.parametrize("case", ["short", "long", "batch"])
def test_packed_greedy_decoding_matches_golden_vectors(grounder, case, monkeypatch):
    expected, prefix = get_golden_tensors(case), len(grounder.prefix_positions)
    rows = [
        ids[mask.bool()].tolist() for ids, mask in zip(expected["input_ids"], expected["attention_mask"], strict=True)
    ]
    monkeypatch.setattr(language, "normalize_for_clip", lambda pixels: pixels)  # the golden images are normalized
    grounder.decoder = recording = RecordingDecoder(grounder.decoder, grounder.network.lm_head)
    # Each row's prompt is packed after a dummy prompt.
    queries = grounder.generate_tokens(list(expected["images"]), [[[5, 6, 7], row[prefix:]] for row in rows])[1::2]
    assert [query.tokens for query in queries] == expected["greedy_tokens"].tolist()
    assert_golden(torch.stack([recording.get_logits(query) for query in queries]), expected["greedy_logits"])


def test_packed_logits_equal_unpacked_logits(grounder):
    grounder.decoder = recording = RecordingDecoder(grounder.decoder, grounder.network.lm_head)
    queries = generate_tokens(grounder, IMAGES, PHRASES)
    for query in queries:
        assert_golden(
            recording.get_logits(query), compute_unpacked_cogvlm_logits(grounder, IMAGES[query.image_index], query)
        )
    assert len({tuple(query.tokens) for query in queries}) == 6


def test_prefix_is_computed_once_per_image(grounder):
    tokens = []
    expert = grounder.network.model.layers[0].mlp["vision_mlp"]
    expert.register_forward_hook(lambda _, __, output: tokens.append(len(output)))
    grounder.answer([grounder.preprocess(image) for image in IMAGES], PHRASES)
    assert tokens == [3 * 17]


def test_bf16_rotary_tables_match_golden_vectors(tiny_cogvlm):
    rotary = Rotary(128)
    assert torch.equal(rotary.inv_freq.bfloat16(), GOLDEN["rotary_bf16.inv_freq"])
    for table, name in zip(rotary(torch.arange(300), torch.bfloat16), ("cos", "sin"), strict=True):
        assert torch.equal(table, GOLDEN[f"rotary_bf16.{name}"].repeat(1, 2))
    grounder, dtypes = tiny.load_grounder(tiny_cogvlm, precision="bf16", max_tokens=1), []
    rotary = grounder.network.model.layers[0].self_attn.rotary_emb
    rotary.register_forward_hook(lambda _, __, tables: dtypes.append(tables[0].dtype))
    grounder.answer([grounder.preprocess(IMAGES[0])], [["Mug"]])
    assert dtypes == [torch.bfloat16]


def test_bf16_norm_rounds_once():
    torch.manual_seed(0)
    norm, x = RMSNorm(256, eps=1e-5, dtype=torch.bfloat16), torch.randn(8, 256).bfloat16()
    norm.weight.data.normal_()
    exact = norm.weight.double() * x.double() / (x.double().square().mean(-1, keepdim=True) + 1e-5).sqrt()
    assert torch.equal(norm(x), exact.bfloat16())


@pytest.mark.parametrize("published", [True, False])
def test_full_size_state_dict_matches_published_shapes(published):
    values = json.loads((VECTORS / "full-size-config.json").read_text())["config"]
    with torch.device("meta"):
        network = CogVLMForCausalLM(CogVLMConfig.from_dict(values) if published else CogVLMConfig())
    shapes = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
    assert shapes == json.loads((VECTORS / "full-size-shapes.json").read_text())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("model.layers.0.self_attn.rotary_emb.inv_freq"), "lacks 1"),
        (lambda weights: weights.update({"model.cross_vision.weight": torch.zeros(1)}), "are not the model's"),
        (lambda weights: weights.update({"model.layers.0.input_layernorm.weight": torch.zeros(1)}), "wrong shape"),
    ],
)
def test_loading_rejects_missing_unexpected_or_misshapen_weights(tiny_cogvlm, tmp_path, change, message):
    directory = shutil.copytree(tiny_cogvlm.pretrained, tmp_path / "copy")
    shard = directory / "model-00001-of-00004.safetensors"
    weights = {key: tensor.clone() for key, tensor in load_file(shard).items()}
    change(weights)
    save_file(weights, shard, {"format": "pt"})
    with pytest.raises(WmirError, match=message):
        tiny.load_grounder(tiny_cogvlm, pretrained=str(directory))


def test_loading_executes_neither_pickles_nor_checkpoint_code(grounder, tiny_cogvlm, tmp_path):
    directory = shutil.copytree(tiny_cogvlm.pretrained, tmp_path / "copy")
    for module in ("configuration_cogvlm.py", "modeling_cogvlm.py"):
        (directory / module).write_text("raise SystemExit('ran')")
    shutil.copytree(tiny_cogvlm.tokenizer, directory, dirs_exist_ok=True)
    assert tiny.load_grounder(directory).settings.tokenizer == str(directory)
    for path in directory.glob("model*.safetensors*"):
        path.unlink()
    torch.save(grounder.network.state_dict(), directory / "pytorch_model.bin")
    with pytest.raises(WmirError, match="safetensors"):
        tiny.load_grounder(directory)


def test_peft_trains_saves_and_merges_network(grounder, tiny_cogvlm, tmp_path):
    inputs = {name: get_golden_tensors("batch")[name] for name in INPUTS}
    torch.manual_seed(0)
    targets = r".*(language_expert_\w+|attention\.(query_key_value|dense))"
    wrapped = peft.get_peft_model(
        grounder.network, peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    )
    output = wrapped(**inputs)
    output.loss.backward()
    names_with_gradient = [
        name for name, weight in wrapped.named_parameters() if weight.grad is not None and weight.grad.any()
    ]
    assert len(names_with_gradient) == 2 * 2 * (2 + 3)
    assert all("lora_" in name for name in names_with_gradient)
    wrapped.save_pretrained(tmp_path)
    merged = peft.PeftModel.from_pretrained(tiny.load_grounder(tiny_cogvlm).network, tmp_path).merge_and_unload()
    torch.testing.assert_close(merged(**inputs).logits, output.logits, atol=1e-3, rtol=0)


def test_prompt_ids_match_sentencepiece(grounder, tiny_cogvlm):
    reference = sentencepiece.SentencePieceProcessor(f"{tiny_cogvlm.tokenizer}/tokenizer.model")
    assert grounder.encode_prompt("Mug on the Desk") == reference.encode("Where is the Mug on the Desk?")
    with pytest.raises(WmirError, match="control token"):
        grounder.encode_prompt("Mug</s>")


def test_incompatible_tokenizer_is_rejected(tiny_cogvlm, tiny_kosmos2):
    with pytest.raises(WmirError, match="not the vocabulary"):
        tiny.load_grounder(tiny_cogvlm, tokenizer=str(tiny_kosmos2))


@pytest.mark.parametrize("pieces", [[], ["▁[[", "]]"], ["[[1", "00", ",2", "0]", "]▁", "0;"], ["]]."]])
@pytest.mark.parametrize(("protocol", "boxes"), [("instance", 2), ("study", 4)])
def test_answer_termination_and_parsing_are_independent_of_tokenization(tiny_cogvlm, tmp_path, pieces, protocol, boxes):
    tiny.create_tokenizer(["<unk>", "<s>", "</s>"], pieces).save_pretrained(tmp_path)
    grounder = tiny.load_grounder(tiny_cogvlm, protocol, tokenizer=str(tmp_path), max_boxes=2, max_tokens=99)
    first = "[[100,200,300,400;000,000,500,999;001,002,003,040]]"
    scripted_tokens = iter(
        grounder.tokenizer(f"{first}. A [[001,001,002,002]]</s>x", add_special_tokens=False)["input_ids"]
    )
    grounder.decoder.head = lambda _: torch.eye(160)[[next(scripted_tokens)]] * 9
    [[answer]] = wrap_grounder(grounder, "none").answer([grounder.preprocess(IMAGES[0])], [["Mug"]])
    assert answer.text.rstrip(".") == first if protocol == "instance" else answer.text.endswith("</s>")
    assert answer.boxes[:2] == ((0.1, 0.2, 0.3, 0.4), (0.0, 0.0, 0.5, 0.999))
    assert len(answer.boxes) == len(answer.scores) == boxes
    if not pieces:
        assert answer.scores[0] == pytest.approx(15 * (torch.eye(160)[0] * 9).log_softmax(0)[0].item(), abs=1e-4)


def read_thousandths(text):
    return [[round(edge * 1000) for edge in box] for box, _ in read_boxes(text)]


def test_read_boxes_matches_reference_vectors():
    cases = json.loads((VECTORS / "answers.json").read_text())
    assert [read_thousandths(case["text"]) for case in cases] == [case["thousandths"] for case in cases]


def test_read_boxes_parses_real_answers(shared):
    cases = [json.loads(line) for line in (shared / "reference/answers.jsonl").read_text().splitlines()]
    texts = [case["raw"] for case in cases if case["model"].startswith("cog")]
    assert [len(read_thousandths(text)) for text in texts] == [1, 1, 1, 4, 4, 1, 1, 0, 6, 7, 4, 1, 0, 1, 1, 1]
    for text in texts:
        matches = re.findall(r"(\d+), ?(\d+), ?(\d+), ?(\d+)", text)
        assert read_thousandths(text) == [list(map(int, match)) for match in matches]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot see it.",
        "[[681,808]]",
        "[[1,2,3,4",
        "[[1,2,3,4;5,6",
        "[[1,2,3,4]",
        "[[1,2,3,4,5]]",
        "[[x0,y0,x1,y1]]",
        "[[0.1,0.2,0.3,0.4]]",
        "[[-1,2,3,4]]",
        "[[;]]",
        f"[[{'9' * 5000},1,2,3]]",
    ],
    ids=lambda text: text[:20],
)
def test_read_boxes_returns_nothing_for_malformed_text(text):
    assert read_boxes(text) == []


@given(st.lists(st.sampled_from(["[[", "]]", "[", ",", ";", " ", "9999,1,02,003", "7", "x", "\u0663"])).map("".join))
def test_read_boxes_returns_in_range_boxes_for_any_text(text):
    for box, (start, end) in read_boxes(text):
        assert all(0 <= edge <= 1 for edge in box)
        assert text[start:end].count(",") == 3
