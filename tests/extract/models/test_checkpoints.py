"""Adapters, quantized weights and other checkpoints as trainers leave them."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from tests import stores, tiny

TEXT = "the cat hit the roof"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def adapt(base, folder, kind=transformers.AutoModelForCausalLM, **options):
    """Save a LoRA adapter, and return the model as peft runs it, without merging."""
    torch.manual_seed(1)
    config = peft.LoraConfig(r=2, init_lora_weights=False, **options)
    tuned = peft.get_peft_model(kind.from_pretrained(base, attn_implementation="eager"), config)
    tuned.save_pretrained(folder, save_embedding_layers=False)
    return tuned.eval()


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def assert_states(store, base, expected_model):
    expected = tiny.plain_call(tiny.plain(base)[0], expected_model, TEXT)[0]
    assert stores.error(layerbank.open(store).view().hidden(0), expected) < 1e-4


@pytest.mark.parametrize("targets", [["c_attn"], ["c_fc", "lm_head"], ["wte"]])
def test_an_adapter_gives_what_peft_gives_with_and_without_the_head(tmp_path, tiny_gpt2, targets):
    tuned = adapt(tiny_gpt2, tmp_path / "tuned", task_type="CAUSAL_LM", target_modules=targets)
    store = tmp_path / "store"
    extract([TEXT], store, tmp_path / "tuned", dtype="float32")
    assert_states(store, tiny_gpt2, tuned)
    extract([TEXT], store, tmp_path / "tuned", surprisal=True)
    ids = tiny.encoded(*tiny.plain(tiny_gpt2), TEXT)["input_ids"]
    expected = tiny.plain_bits(tuned, ids)[range(len(ids) - 1), ids[1:]]
    view = layerbank.open(store).view("tuned")
    np.testing.assert_allclose(view.surprisal(0)[1:], expected, atol=1e-3)
    assert view.info.base == "tiny-gpt2"


@pytest.mark.parametrize(
    ("kind", "task"),
    [(transformers.AutoModel, None), (transformers.AutoModelForSequenceClassification, "SEQ_CLS")],
)
@pytest.mark.parametrize("surprisal", [False, True])
def test_an_encoders_adapter_for_any_task(tmp_path, tiny_bert, kind, task, surprisal):
    tuned = adapt(tiny_bert, tmp_path / "tuned", kind, task_type=task)
    extract([TEXT], tmp_path / "store", tmp_path / "tuned", dtype="float32", surprisal=surprisal)
    assert_states(tmp_path / "store", tiny_bert, tuned)


def test_an_adapter_on_other_base_weights_is_another_model(tmp_path):
    adapt(tiny.build("gpt2", tmp_path / "base", head=True), tmp_path / "tuned")
    for seed in (0, 1):
        tiny.build("gpt2", tmp_path / "base", head=True, seed=seed)
        assert extract([TEXT], tmp_path / "store", tmp_path / "tuned")["texts"].item() == 1


def test_an_adapter_that_cannot_be_run_is_named(tmp_path, tiny_gpt2, monkeypatch):
    def refusal(model, **options):
        with pytest.raises(LayerbankError) as caught:
            extract([TEXT], tmp_path / "store", model, **options)
        return str(caught.value)

    tuned = tmp_path / "tuned"
    adapt(tiny_gpt2, tuned)
    both = shutil.copytree(tiny_gpt2, shutil.copytree(tuned, tmp_path / "both"), dirs_exist_ok=True)
    assert "both full weights and an adapter" in refusal(both)
    assert "device_map= cannot" in refusal(tuned, device_map="auto")
    with monkeypatch.context() as patch:
        patch.setattr("layerbank.extract.models.source.find_spec", lambda name: None)
        assert "install peft" in refusal(tuned)
    edit_json(tuned / "adapter_config.json", target_modules=["c_attn", "c_fc"])
    assert "does not fit its base model" in refusal(tuned)
    edit_json(tuned / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    assert "is an adapter for" in refusal(tuned)


@pytest.fixture
def llama(tmp_path, tiny_llama):
    folder = Path(shutil.copytree(tiny_llama, tmp_path / "model"))
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    return folder, {name: values.clone() for name, values in weights.items()}


def test_fp8_is_dequantized_and_recorded(tmp_path, tiny_llama, llama):
    (folder, weights), expected = llama, tiny.plain_head(tiny_llama)
    for name in [name for name in weights if name.endswith("proj.weight")]:
        weights[name] = (weights[name] * 64).to(torch.float8_e4m3fn)
        blocks = [size // 16 for size in weights[name].shape]
        weights[f"{name}_scale_inv"] = torch.full(blocks, 1 / 64)
        expected.get_parameter(name).data = weights[name].float() / 64
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    settings = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    edit_json(folder / "config.json", quantization_config=settings)
    extract([TEXT], tmp_path / "store", folder, dtype="float32", surprisal=True)
    assert_states(tmp_path / "store", tiny_llama, expected)
    assert layerbank.open(tmp_path / "store").view().info.dequantized == "fp8"


def test_mxfp4_is_dequantized(tmp_path):
    folder = Path(tiny.build("gpt_oss", tmp_path / "model", head=True))
    expected, weights = tiny.plain_head(folder), {}
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    for name, values in expected.state_dict().items():
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            weights[name] = values.clone()
            continue
        experts, inputs, outputs = values.shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32), dtype=torch.uint8)
        weights[f"{name}_blocks"] = codes[..., 0::2] | codes[..., 1::2] << 4
        weights[f"{name}_scales"] = torch.full(codes.shape[:-1], 127 - 4, dtype=torch.uint8)
        values.copy_(levels[codes.long()].flatten(2).transpose(1, 2) / 2**4)
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    extract([TEXT], tmp_path / "store", folder, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    states = tiny.plain_call(tokenizer, expected, TEXT)[0]
    assert stores.error(layerbank.open(tmp_path / "store").view().hidden(0), states) < 1e-4


@pytest.mark.parametrize("settings", [{"quant_method": "gptq", "bits": 4}, {"load_in_8bit": True}])
def test_any_other_quantization_is_refused(tmp_path, llama, settings):
    edit_json(llama[0] / "config.json", quantization_config=settings)
    with pytest.raises(LayerbankError, match=r"is quantized with (gptq|bitsandbytes)"):
        extract([TEXT], tmp_path / "store", llama[0], dry_run=True)


@pytest.mark.parametrize("surprisal", [False, True])
def test_weights_saved_from_a_compiled_model_are_read(tmp_path, tiny_llama, llama, surprisal):
    folder, weights = llama
    compiled = {f"_orig_mod.{name}": values for name, values in weights.items()}
    safetensors.torch.save_file(compiled, folder / "model.safetensors")
    extract([TEXT], tmp_path / "store", folder, dtype="float32", surprisal=surprisal)
    assert_states(tmp_path / "store", tiny_llama, tiny.plain(tiny_llama)[1])
    if surprisal:
        tiny.assert_surprisal(tmp_path / "store", tiny_llama, [TEXT])


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_a_slight_leak_from_padding_is_refused_in_any_precision(tmp_path, tiny_bert, precision):
    def leak(module, inputs, states):
        if isinstance(module, transformers.models.bert.modeling_bert.BertEmbeddings):
            return states + 0.01 * states.roll(-1, 1)

    leaking = torch.nn.modules.module.register_module_forward_hook(leak)
    with leaking, pytest.raises(LayerbankError, match="in a padded batch differ"):
        extract([TEXT], tmp_path, tiny_bert, precision=precision)
    assert extract([TEXT], tmp_path, tiny_bert, precision=precision)["texts"].item() == 1
