"""Finding and loading models: names, the hub, and what is refused."""

import hashlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import safetensors.torch
import transformers

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import _worker, extract
from layerbank.store import View
from tests import stores, tiny

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, tiny_bert, tiny_bert_b):
    """A hub on loopback with one model at two commits, an adapter for it, and a gated model."""
    config = peft.LoraConfig(r=2, init_lora_weights=False)
    peft.get_peft_model(tiny.plain(tiny_bert)[1], config).save_pretrained(tmp_path / "adapter")
    settings = tmp_path / "adapter/adapter_config.json"
    settings.write_text(settings.read_text().replace(tiny_bert, "lab/model"))
    folders, branches = {OLD: tiny_bert, NEW: tiny_bert_b}, {"main": OLD, "next": NEW}

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            parts = self.path.split("?")[0].strip("/").split("/")
            if parts[0] == "api":
                return (
                    200,
                    {},
                    b"[]" if "tree" in parts else json.dumps({"id": "lab/model"}).encode(),
                )
            if parts[1] not in ("model", "tuned"):
                return (
                    401,
                    {"X-Error-Code": "GatedRepo" if parts[1] == "gated" else "RepoNotFound"},
                    b"",
                )
            commit = branches.get(parts[3], parts[3])
            if commit not in folders:
                return 404, {"X-Error-Code": "RevisionNotFound"}, b""
            path = Path(settings.parent if parts[1] == "tuned" else folders[commit], parts[4])
            if not path.exists():
                return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
            data = path.read_bytes()
            return (
                200,
                {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'},
                data,
            )

        def do_GET(self):
            status, headers, body = self.answer()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    server.branches = branches
    yield server
    server.shutdown()


RUNS = """
import time
time.sleep = lambda seconds: None  # the hub's client waits a minute in all between its tries
import json, sys
from layerbank.errors import LayerbankError
from layerbank.extract import extract
for store, model, text in json.loads(sys.argv[1]):
    try:
        result = extract([text], store, model, name=text)
        print(result["model"].item(), result["texts"].item())
    except LayerbankError as error:
        print(error)
"""


@pytest.mark.slow
def test_hub_names_are_pinned_work_offline_and_fail_in_one_sentence(hub, tmp_path):
    def lines(port, *runs):
        runs = json.dumps([(str(tmp_path / store), *rest) for store, *rest in runs])
        result = stores.python(
            RUNS, runs, HF_ENDPOINT=f"http://127.0.0.1:{port}", HF_HOME=str(tmp_path / "hf")
        )
        assert result.stderr == ""
        return result.stdout.splitlines()

    first, mistyped, gated, revision = lines(
        hub.server_port,
        *[("a", name, "cat") for name in ("lab/model", "lab/modle", "lab/gated", "lab/model@v9")],
    )
    assert first == "lab/model 1"
    assert "spelling" in mistyped and "accept its terms" in gated and "no such revision" in revision

    hub.branches["main"] = NEW
    runs = [
        ("a", "lab/model", "roof"),
        ("a", "lab/model@next", "cat"),
        ("a", f"lab/model@{OLD}", "cat"),
        ("a", "lab/tuned", "cat"),
    ]
    computed = ["lab/model 1", "lab/model@next 1", "lab/model 0", "lab/tuned 1"]
    assert lines(hub.server_port, *runs) == computed
    bank = layerbank.open(tmp_path / "a")
    names = ("model", "lab/model@next", "lab/model@bbb")
    assert [bank.view(name, "cat").info.depth for name in names] == [3, 2, 2]
    adapted = bank.view("lab/tuned", "cat").info  # on the base that this store had pinned
    assert (adapted.base, adapted.base_revision, adapted.depth) == ("lab/model", OLD, 3)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        runs = [
            ("a", "lab/model", "ice"),
            ("b", "lab/model@next", "ice"),
            ("b", "lab/other", "ice"),
        ]
        pinned, cached, absent = lines(closed.getsockname()[1], *runs)
    assert (pinned, cached) == ("lab/model 1", "lab/model@next 1") and "cannot be reached" in absent


@pytest.fixture
def model(tmp_path):
    return Path(tiny.build("bert", tmp_path / "model"))


def refusal(tmp_path, model, **options):
    with pytest.raises(LayerbankError) as caught:
        extract(["a cat"], tmp_path / "store", model, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_folder_without_its_tokenizer_is_refused(tmp_path, model):
    (model / "tokenizer.json").unlink()
    assert "tokenizer" in refusal(tmp_path, model)


def test_missing_weights_are_refused_but_not_an_unused_pooler(tmp_path, model):
    weights = safetensors.torch.load_file(model / "model.safetensors")
    weights = {name: value.clone() for name, value in weights.items() if "pooler" not in name}
    safetensors.torch.save_file(weights, model / "model.safetensors")
    assert [
        extract([text], tmp_path / "fine", model, name=text)["texts"].item() for text in "ab"
    ] == [1, 1]
    del weights["encoder.layer.1.output.dense.weight"]
    safetensors.torch.save_file(weights, model / "model.safetensors")
    assert "encoder.layer.1.output.dense.weight" in refusal(tmp_path, model)


@pytest.mark.parametrize("surprisal", [False, True])
def test_a_missing_block_is_refused_though_every_key_starts_with_decoder(tmp_path, surprisal):
    model = Path(tiny.build("opt", tmp_path / "model", head=True))
    weights = safetensors.torch.load_file(model / "model.safetensors")
    weights = {name: value.clone() for name, value in weights.items() if "layers.1." not in name}
    safetensors.torch.save_file(weights, model / "model.safetensors")
    assert "lacks 16 of its weights" in refusal(tmp_path, model, surprisal=surprisal)


def test_a_dry_run_refuses_surprisal_without_a_head(tmp_path, model, tiny_bert):
    assert "no language-model head" in refusal(tmp_path, model, surprisal=True, dry_run=True)
    assert (
        extract(["a cat"], tmp_path / "store", tiny_bert, surprisal=True, dry_run=True)[
            "texts"
        ].item()
        == 1
    )


def test_a_start_token_past_the_embeddings_is_not_used(tmp_path, tiny_gpt2):
    model, tokenizer = shutil.copytree(tiny_gpt2, tmp_path / "model"), tiny.plain(tiny_gpt2)[0]
    ids = tokenizer("a cat")["input_ids"]
    tokenizer.add_special_tokens({"bos_token": "<start>", "pad_token": "<pad>"})
    tokenizer.save_pretrained(model)
    extract(["a cat", "a cold cat"], tmp_path / "store", model, surprisal=True)
    expected = [np.nan, tiny.plain_bits(tiny.plain_head(tiny_gpt2), ids)[0, ids[1]]]
    np.testing.assert_allclose(
        layerbank.open(tmp_path / "store").view().surprisal(0), expected, atol=1e-4
    )
    assert layerbank.open(tmp_path / "store").view().info.convention == "no start token"


@pytest.mark.parametrize("changed", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_worker_with_other_files_at_the_models_path_is_refused(
    tmp_path, model, monkeypatch, changed
):
    def on_another_machine():
        with (model / changed).open("ab") as file:
            file.write(b" ")
        return SimpleNamespace(name=0, state=SimpleNamespace(nthreads=1))

    monkeypatch.setattr(_worker, "_dask_worker", on_another_machine)
    assert "does not have the run's model" in refusal(tmp_path, model)
    assert not list(tmp_path.glob("store/m*/*"))


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_weights_kept_on_disk_give_the_same_model_and_values(request, tmp_path, family):
    model, rows = (
        request.getfixturevalue(f"tiny_{family}"),
        [{"sentence": "a cold cat", "target": "cat"}],
    )
    options = {
        "surprisal": True,
        "dtype": "float32",
        "sites": "heads",
        "attribution": family == "llama",
    }
    for store, placing in {"whole": {}, "spread": {"max_memory": {"cpu": "80KB"}}}.items():
        extract(rows, tmp_path / store, model, **options, **placing)
    whole, spread = (
        layerbank.open(tmp_path / store).view(site="heads") for store in ("whole", "spread")
    )
    assert whole.info == spread.info
    assert tiny.worst_error(tmp_path / "spread", tiny.plain(model), ["a cold cat"]) < 1e-5
    readers = [View.hidden, View.surprisal, lambda view, _: view.targets(1, "static")]
    for read in readers + [View.attribution] * (family == "llama"):
        np.testing.assert_allclose(read(spread, 0), read(whole, 0), atol=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        transformers.FNetConfig(
            vocab_size=600, hidden_size=32, num_hidden_layers=2, intermediate_size=32
        ),
        transformers.ConvBertConfig(
            vocab_size=600, embedding_size=32, num_hidden_layers=2, **tiny.SIZE
        ),
        transformers.ViTConfig(num_hidden_layers=1, **tiny.SIZE),
    ],
    ids=lambda config: config.model_type,
)
def test_an_architecture_that_cannot_be_aligned_is_refused(tmp_path, model, config):
    transformers.AutoModel.from_config(config).save_pretrained(model)
    assert f"({config.model_type}) is not supported" in refusal(tmp_path, model)


def test_shared_layers_and_factorised_embeddings_work(tmp_path, model):
    config = transformers.AlbertConfig(
        vocab_size=600, embedding_size=8, num_hidden_layers=3, **tiny.SIZE
    )
    transformers.AutoModel.from_config(config).save_pretrained(model)
    extract([{"sentence": "a cat", "target": "cat"}], tmp_path / "store", model, layers=[1])
    view = layerbank.open(tmp_path / "store").view()
    assert (
        stores.error(view.hidden(0, [1]), tiny.plain_call(*tiny.plain(model), "a cat")[0][[1]])
        < 1e-3
    )
    assert view.targets(1, "static").shape == (1, 1, 8)


def test_remote_code_runs_only_with_the_flag(tmp_path, model, monkeypatch):
    monkeypatch.setattr(
        transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules")
    )
    monkeypatch.syspath_prepend(tmp_path / "modules")
    (model / "own.py").write_text(
        "import pathlib\nimport transformers\n"
        f"pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Config(transformers.BertConfig):\n    model_type = 'own'\n"
        "class Model(transformers.BertModel):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (model / "config.json").write_text(
        json.dumps(json.loads((model / "config.json").read_text()) | own)
    )
    assert "trust_remote_code=True" in refusal(tmp_path, model)
    assert not (tmp_path / "ran").exists()
    assert (
        extract(["a cat"], tmp_path / "store", model, trust_remote_code=True)["texts"].item() == 1
    )
    assert (tmp_path / "ran").exists()

    # Where transformers has code for it too, the two may give other values, so they are two models.
    both = {"model_type": "bert", "auto_map": {"AutoModel": "both.Model"}}
    (model / "both.py").write_text(
        "import transformers\nclass Model(transformers.BertModel): pass\n"
    )
    (model / "config.json").write_text(
        json.dumps(json.loads((model / "config.json").read_text()) | both)
    )
    for trusted in (False, True):
        extract(["a cat"], tmp_path / "both", model, trust_remote_code=trusted)
    assert layerbank.open(tmp_path / "both").models == ["model", "model+remote-code"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, 'device="cuda:99" is not available'),
        ({"layers": [4]}, "0-3"),
        ({"pad_states": True}, "no padding token"),
        ({"window": 513}, "between 3 and 512"),
        ({"window": 8, "attention": True}, "cannot be joined"),
        ({"window": 8, "chat": True}, "would cut a chat template"),
        ({"pair": True}, "context="),
        ({"sites": "heads", "layers": [0]}, "Layer 0"),
        ({"max_memory": {"cpu": "much"}}, "such as 500MB"),
        ({"device_map": "auto", "device": "cpu"}, "Name them in max_memory="),
        ({"masked": True}, "needs targets"),
        ({"precision": "tf32", "device": "cpu"}, "CUDA"),
        ({"workers": 1, "scheduler": "tcp://127.0.0.1:1"}, "only one"),
    ],
)
def test_an_option_that_cannot_be_met_is_named(tmp_path, tiny_gpt2, options, message):
    assert message in refusal(tmp_path, tiny_gpt2, **options)


def test_masked_vectors_are_the_default_only_with_labels_and_a_mask_token(
    tmp_path, tiny_bert, tiny_gpt2
):
    row = {"sentence": "a cat", "target": "cat"}
    extract([row], tmp_path, tiny_bert, name="plain")
    assert not layerbank.open(tmp_path).view().has("masked")
    extract([row | {"label": "literal"}], tmp_path, [tiny_bert, tiny_gpt2], name="labelled")
    bert, gpt2 = layerbank.open(tmp_path).views(dataset="labelled")
    assert bert.has("masked")
    with pytest.raises(LayerbankError, match="no mask token"):
        gpt2.targets(1, "masked")


def test_pad_states_that_would_depend_on_the_padded_length_are_refused(tmp_path, tiny_modernbert):
    with pytest.raises(LayerbankError, match="attention window of 8 tokens"):
        extract(["a", "a " * 12], tmp_path, tiny_modernbert, pad_states=True)


def test_attention_past_the_stated_limit_is_refused_before_computing(tmp_path):
    model = Path(tiny.build("llama", tmp_path / "model"))
    for name, field in [
        ("config.json", "max_position_embeddings"),
        ("tokenizer_config.json", "model_max_length"),
    ]:
        (model / name).write_text(
            json.dumps(json.loads((model / name).read_text()) | {field: 20_000})
        )
    with pytest.raises(LayerbankError, match=r"4\.0 GB.*attention=False"):
        extract(["a" + " a" * 9500], tmp_path / "store", model)


def test_a_folder_never_passes_for_the_hubs_revision_of_its_name(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "in place of the hub's" in refusal(tmp_path, f"model@{OLD}")


def test_a_model_that_cannot_fit_is_refused_before_it_loads(tmp_path, model):
    config = json.loads((model / "config.json").read_text())
    # Three layers of two matrices of 32 by 10**11 and one bias, at four bytes each.
    (model / "config.json").write_text(json.dumps(config | {"intermediate_size": 10**11}))
    message = refusal(tmp_path, model, device="cpu")
    assert "78.0 TB in float32" in message and 'precision="bfloat16"' in message
    assert "39.0 TB" in refusal(tmp_path, model, device="cpu", precision="bfloat16")
