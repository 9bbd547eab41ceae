"""Models keep their ids, and one from before 2.0 is extended only with the values that it had."""

import hashlib
import shlex
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.extract.models import identity
from layerbank.extract.models.source import Start
from layerbank.store.format import parse_model
from tests import stores, tiny

NEW_FIELDS = ("tag", "step", "own_start", "no_bos", "remote_code", "legacy", "formerly")
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
LIGHT = {"attention": False, "layers": [1]}


def old_id(info, *marks):
    """As docs/reference/store-format.md defines it."""
    parts = ",".join(f'"{mark}"' for mark in marks)
    text = f'["{info.revision}","float32",null,1{"," * bool(marks)}{parts}]'
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def extract_as_before(store, model, *, bos=False, **options):
    """A store with the model's id and record as release 1.2 wrote them."""

    def as_typed(source, *_):
        start = Start.ADDED if bos else Start.AS_IT_IS
        return replace(source, start=start, legacy=True, is_settled=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(identity, "_choose", as_typed)
        patch.setattr("layerbank.extract._job.check_reproducible", lambda tokenizer: None)
        extract(["a cat"], store, model, **LIGHT | options)
    for path in store.glob("models/*"):
        stores.rewrite(path, lambda record: [record.pop(name, None) for name in NEW_FIELDS])


def follow_advice(read, model):
    """Run the command that a missing feature's error gives."""
    with pytest.raises(MissingFeatureError) as caught:
        read()
    words = shlex.split(str(caught.value).partition("Add it with: ")[2])[1:]
    assert stores.cli(*(model if "PATH/TO" in word else word for word in words)).exit_code == 0
    return str(caught.value)


@pytest.mark.parametrize(("family", "marks"), [("bert", []), ("gemma", []), ("gpt2", ["+bos"])])
def test_the_default_has_the_id_that_its_values_always_had(tmp_path, family, marks):
    extract(["a cat"], tmp_path / "store", tiny.build(family, tmp_path / "model"), **LIGHT)
    info = layerbank.open(tmp_path / "store").view().info
    assert (info.label, info.id) == ("model", old_id(info, *marks))


@pytest.mark.parametrize(("family", "bos"), [("bert", False), ("gemma", False), ("gpt2", True)])
def test_an_old_model_with_todays_values_takes_new_rows(tmp_path, caplog, family, bos):
    model, store = tiny.build(family, tmp_path / "model", head=True), tmp_path / "store"
    extract_as_before(store, model, bos=bos, surprisal=True)
    done = extract(["a cat", "a roof"], store, model, surprisal=True, **LIGHT)
    assert done["texts"].item() == 1 and len(layerbank.open(store).models) == 1
    assert layerbank.open(store).view("model").valid.all() and not caplog.text


def test_the_start_token_never_mixes_with_an_old_model_that_lacked_it(tmp_path, tiny_gpt2, caplog):
    extract_as_before(tmp_path, tiny_gpt2)
    assert extract(["a cat"], tmp_path, tiny_gpt2, **LIGHT)["model"].item() == "tiny-gpt2+bos"
    assert "from before 2.0" in caplog.text and "bos=False" in caplog.text
    caplog.clear()
    bank = layerbank.open(tmp_path)
    assert bank.view("tiny-gpt2+bos").special(0)[0] and not caplog.text
    assert not bank.view("tiny-gpt2").special(0)[0] and "tiny-gpt2+bos" in caplog.text
    assert bank.view("tiny-gpt2").info.convention.startswith("no start token added")


@pytest.mark.parametrize("chat", [False, True])
def test_an_old_model_takes_vectors_but_no_surprisal_of_the_new_kind(tmp_path, tiny_gpt2, chat):
    model, store = tiny.with_template(tiny_gpt2, tmp_path / "model", TEMPLATE), tmp_path / "store"
    extract_as_before(store, model, chat=chat)
    old, options = layerbank.open(store).view().info, {"bos": False, "chat": chat, **LIGHT}
    done = extract(["a cat", "a roof"], store, model, **options)
    assert (done["model"].item(), done["texts"].item()) == (old.label, 1)
    label = extract(["a cat", "a roof"], store, model, surprisal=True, **options)["model"].item()
    bank = layerbank.open(store)
    assert bank.view(label).info.formerly == old.id and not bank.view(old.label).has("surprisal")
    np.testing.assert_allclose(
        bank.view(label).pooled(1), bank.view(old.label).pooled(1), atol=1e-2
    )


def test_vectors_that_were_given_token_types_are_not_extended(tmp_path):
    model, store = tiny.gpt2_with_wordpiece(tmp_path / "model"), tmp_path / "store"
    extract_as_before(store, model)
    done = extract(["a cat"], store, model, **LIGHT)
    assert done["texts"].item() == 1 and done["model"].item() != "model"


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("bos", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "gemma", "bert"])
def test_the_command_for_a_missing_feature_extends_the_same_model(tmp_path, family, bos, is_old):
    model, store = tiny.build(family, tmp_path / "model"), tmp_path / "store"
    if is_old:
        extract_as_before(store, model, bos=bos)
    else:
        extract(["a cat"], store, model, bos=bos, **LIGHT)
    follow_advice(lambda: layerbank.open(store).view().attention(0, [1]), model)
    assert layerbank.open(store).view().has("attention")


def test_the_command_for_an_old_models_surprisal_says_where_it_goes(tmp_path, tiny_gpt2):
    extract_as_before(tmp_path, tiny_gpt2)
    advice = follow_advice(lambda: layerbank.open(tmp_path).view().surprisal(0), tiny_gpt2)
    assert "new label" in advice and layerbank.open(tmp_path).view("tiny-gpt2+bos").has("surprisal")


def test_a_repeat_with_a_causal_model_loads_no_tokenizer(tmp_path, tiny_gpt2, monkeypatch):
    for bos in (True, False):
        extract(["a cat"], tmp_path, tiny_gpt2, bos=bos, **LIGHT)
    monkeypatch.setattr("layerbank.extract.models.tokenizer.Tokenizer", None)
    runs = [extract(["a cat"], tmp_path, tiny_gpt2, bos=bos, **LIGHT) for bos in (True, False)]
    assert [run["model"].item() for run in runs] == ["tiny-gpt2", "tiny-gpt2+no-bos"]


def test_the_record_has_the_training_step_and_survives_a_runs_provenance(tmp_path, tiny_bert):
    model = shutil.copytree(tiny_bert, tmp_path / "checkpoint-500")
    extract(["a cat"], tmp_path / "store", model, **LIGHT)
    info = layerbank.open(tmp_path / "store").view().info
    assert info.step == 500 and parse_model(asdict(info)) == info


def test_a_label_is_not_parsed_so_a_folder_may_have_any_name(tmp_path, tiny_bert, tiny_bert_b):
    for place, model in {"a": tiny_bert, "b": tiny_bert_b}.items():
        folder = shutil.copytree(model, tmp_path / place / "lr+chat")
        extract(["a cat"], tmp_path / "store", folder, **LIGHT)
    first, second = layerbank.open(tmp_path / "store").views()
    assert (first.model, second.model) == ("lr+chat", f"lr+chat@{second.info.revision[:7]}")
    follow_advice(lambda: second.attention(0, [1]), folder)
    with pytest.raises(LayerbankError, match="has no model"):
        layerbank.open(tmp_path / "store").view("lr")
