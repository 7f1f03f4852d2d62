"""The examples that do whole jobs. Those with trained models need the extra `examples` and
onnxruntime, and run with `pytest -m download`."""

import runpy
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tvmscript
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source

SENTENCES = ["", "Hi", "How do I reset my password?", "Naïve café, 東京! " * 9, "word " * 300]
# What transformers 5.27 generates without sampling.
CONTINUATIONS = {
    "The best way to learn a language is": [284, 2193, 340, 422, 262, 3303, 2346, 13, 198, 198],
    "Paris": [
        383, 717, 640, 257, 2415, 468, 587, 5169, 287, 262, 1294, 468, 587, 262, 717, 640, 257,
        2415, 468, 587, 5169, 287, 262, 1294,
    ],
    "In a shocking finding, scientists discovered a herd of unicorns living in a remote valley. "
    "Even more surprising was that": [
        262, 4695, 547, 407, 6868, 284, 262, 3814, 13, 198, 198, 198, 198, 198, 464, 4837, 1043,
        326, 262, 4695, 547, 407, 6868, 284,
    ],
}  # fmt: skip
CHAT_CONTINUATIONS = {
    (504, 1450, 970, 288, 835, 253, 1789, 314): [
        288, 26764, 2747, 281, 357, 30, 669, 416, 325, 738, 1789, 1380, 9527, 28, 2329, 5836, 28,
        355, 908, 915, 6858, 288, 4534, 10546,
    ],
    (38634,): [198, 198, 57, 744, 2385, 288, 346, 1834, 288, 2667, 957, 15010, 327, 260, 3787, 288],
}  # fmt: skip
CHAT_ANSWERS = {
    "My name is Zoë. Say hello.": "Hello Zoë, welcome to our little corner of the world. I'm here "
    "to help you navigate the complexities of the human experience. What brings you to our little "
    "corner today? Are you looking for",
    "What is my name?": "My name is Zoë, and I'm a kind and gentle soul. I'm here to help you "
    "understand the world around you, to share your thoughts and feelings, and to offer guidance "
    "and support",
}


def example(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / f"examples/{name}.py")))


@pytest.mark.download
def test_embeddings_match_the_published_onnx_model():
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession

    embed = example("embeddings").Embedder()
    session = InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for sentence in SENTENCES:
        ids = np.array([embed.tokenizer.encode(sentence).ids], "int64")
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        (wanted,) = session.run(["last_hidden_state"], feed)[0]
        np.testing.assert_allclose(embed.network(ids[0])[0].numpy(), wanted, atol=1e-4, rtol=0)
        mean = wanted.mean(0)
        np.testing.assert_allclose(embed(sentence), mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.download
def test_generation_gives_the_tokens_of_transformers():
    generate = example("generation").Generator()
    for prompt, wanted in CONTINUATIONS.items():
        assert list(islice(generate.tokens_after(prompt), len(wanted))) == wanted
    assert generate("Paris", 3) == "Paris The first time"


@pytest.mark.download
def test_chat_gives_the_tokens_of_transformers():
    chat = example("chat")
    model = chat.Model(chat.MODEL, "float32")
    for prompt, wanted in CHAT_CONTINUATIONS.items():
        assert list(islice(model.generate(prompt), len(wanted))) == wanted
    conversation = chat.Chat(model)
    for question, answer in CHAT_ANSWERS.items():
        assert "".join(conversation.reply(question, 40)) == answer


def test_training_raises_the_accuracy():
    before, after = example("training").train(epochs=1, steps=300)
    assert before < 0.4 and after > 0.9


def test_the_custom_pass_keeps_results():
    example("custom_pass").test_results_stay_the_same()


@pytest.mark.parametrize(
    ("axes", "merged"), [("[2, 0, 1]", "x"), ("None", "R.permute_dims(x, [0, 2, 1])")]
)
def test_the_custom_pass_merges(axes, merged):
    def module(value):
        signature = "main(x: R.Tensor((2, 3, 4), 'float32'))"
        return from_source(
            f"@I.ir_module\nclass M:\n @R.function\n def {signature}: return {value}"
        )

    twice = module(f"R.exp(R.permute_dims(R.permute_dims(x, [1, -1, 0]), {axes}))")
    found = example("custom_pass").merge_transposes(twice)
    tidy = tvmscript.relax.transform.CanonicalizeBindings()
    assert_structural_equal(tidy(found), module(f"R.exp({merged})"))


def test_the_old_dump_is_rescued(tmp_path, capsys):
    rescue = example("rescue")
    built = rescue.rescue(rescue.OLD, tmp_path / "new.py")
    assert capsys.readouterr() == ("0 structural changes\n", "")
    text = (tmp_path / "new.py").read_text()
    assert "T.sblock" in text and "out_sinfo" not in text
    x, w = np.arange(-6, 6, dtype="float32").reshape(4, 3), np.eye(3, 2, dtype="float32")
    np.testing.assert_array_equal(built["main"](x, w).numpy(), np.maximum(x @ w, 0).sum(1))
