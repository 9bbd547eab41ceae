"""A first and a second sparse autoencoder's features, beside SAELens. Needs the extra `sae`.

Each autoencoder has 24,576 features, 32 of them active, at layer 8 of GPT-2. layerbank extracts
once, then derives twice; its times include checking the autoencoder and the durable writing.
SAELens runs the model's first eight blocks and the autoencoder, on batches of 32 of like length,
and stores nothing. Its work is the same for either, and is timed once. Times leave out imports and
loading the language model.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness

MODEL, LAYER, HOOK = "openai-community/gpt2", 8, "blocks.7.hook_resid_post"
FEATURES, ACTIVE, BATCH = 24576, 32, 32


def untrained(view, folder, seed):
    """Its first features are the principal components, so that it passes for a trained one."""
    import torch
    from sae_lens import TopKSAE, TopKSAEConfig

    vectors = torch.from_numpy(next(view.batches(LAYER, 2048, seed=seed)))
    mean = vectors.mean(dim=0)
    components = torch.linalg.svd(vectors - mean, full_matrices=False).Vh
    config = TopKSAEConfig(d_in=len(mean), d_sae=FEATURES, k=ACTIVE)
    config.metadata.model_name = "gpt2-small"
    config.metadata.hook_name = HOOK
    sae = TopKSAE(config)
    sae.W_dec.data *= 0.01
    sae.W_dec.data[: 2 * len(components)] = torch.cat([components, -components])
    sae.W_enc.data = sae.W_dec.data.T.contiguous()
    sae.b_dec.data = mean
    sae.save_model(folder)
    return folder


def saelens(sentences, folder, device):
    """Seconds, and the longest sentence's number and features."""
    import torch
    from sae_lens import SAE, SAETransformerBridge

    model = SAETransformerBridge.boot_transformers(MODEL, device=device)
    start = time.perf_counter()
    sae = SAE.load_from_disk(folder, device=device)
    lengths = [len(ids) for ids in model.tokenizer(sentences)["input_ids"]]
    order = np.argsort(lengths)[::-1]
    longest = None
    with torch.no_grad():
        for rows in np.split(order, range(BATCH, len(order), BATCH)):
            tokens = model.to_tokens([sentences[row] for row in rows], padding_side="right")
            _, cache = model.run_with_cache(tokens, names_filter=HOOK, stop_at_layer=LAYER)
            features = sae.encode(cache[HOOK]).cpu()
            if longest is None:
                longest = features[0].numpy()
    return time.perf_counter() - start, order[0], longest


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    options.semeval = None
    sentences = harness.read_sentences(options)

    import dask  # noqa: F401  (like the other imports, not to be timed)

    import layerbank
    from benchmarks import contenders

    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        store = Path(scratch, "store")
        setting = contenders.Setting(MODEL, options.device, sentences, Path(scratch))
        extracting = contenders.layerbank(setting, layers=[LAYER], attention=False)
        view = layerbank.open(store).view()
        deriving = []
        for seed, name in enumerate(("first", "second")):
            folder = untrained(view, Path(scratch, name), seed)
            call = {"name": name, "sae": folder, "device": options.device}
            deriving.append(harness.seconds(layerbank.store.derive, store, **call))
        peer, row, theirs = saelens(sentences, folder, options.device)
        ours = layerbank.open(store).view(site="second").hidden(row, [LAYER])[0]

    print(f"{len(sentences):,} sentences, {view.offsets[-1]:,} tokens\n")
    times = {"First, with `extract`": extracting + deriving[0], "Second": deriving[1]}
    harness.print_table(
        ["Autoencoder", "layerbank", "SAELens", "Times as fast"],
        [
            [name, f"{own:.1f} s", f"{peer:.1f} s", f"{peer / own:.2f}"]
            for name, own in times.items()
        ],
    )
    error = np.median(np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1))
    print(f"\nThe median relative difference of a token's features from SAELens': {error:.1e}")
    if not error < 1e-2:
        sys.exit(1)
