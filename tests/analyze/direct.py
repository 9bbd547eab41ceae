"""Each measure computed the slow way, with transformers, loops and scipy but no layerbank."""

from functools import cache

import numpy as np
import scipy.stats
from sklearn.feature_extraction.text import TfidfVectorizer

from tests import tiny


@cache
def load(model):
    """A causal model's tokenizer puts the start token first."""
    tokenizer, network = tiny.plain(model)
    if network.config.model_type in ("gpt2", "llama"):
        tokenizer.add_bos_token = True
    return tokenizer, network


@cache
def run(model, text, length=0):
    """Hidden states and attention of one text, really padded if `length` asks for it."""
    tokenizer, network = load(model)
    encoded = (
        tokenizer(text, padding="max_length", max_length=length) if length else tokenizer(text)
    )
    found = tiny.plain_call(
        tokenizer, network, ids=encoded["input_ids"], mask=encoded["attention_mask"]
    )
    return tuple(values.astype(np.float64) for values in found)


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def pooled(model, text, layer, pooling):
    states = run(model, text)[0][layer]
    if pooling == "content":
        special = load(model)[0](text, return_special_tokens_mask=True)["special_tokens_mask"]
        return states[[i for i, flag in enumerate(special) if i and not flag]].mean(axis=0)
    return {"mean": states.mean(axis=0), "first": states[0], "last": states[-1]}[pooling]


def cosines(a, b):
    """[a, b]"""
    return np.array([[cosine(x, y) for y in b] for x in a])


def standardized(*columns):
    everything = np.concatenate(columns)
    return [
        (np.array(column) - everything.mean(axis=0)) / everything.std(axis=0) for column in columns
    ]


def tf_idf(table, *columns):
    texts = set(table[list(columns)].to_numpy().ravel())
    fitted = TfidfVectorizer(token_pattern=r"\w+").fit(texts)
    return [fitted.transform(table[column]).toarray() for column in columns]


def sentence_cosine(model, a, b, layer, pooling):
    if pooling != "concat":
        return cosine(pooled(model, a, layer, pooling), pooled(model, b, layer, pooling))
    length = max(run(model, text)[0].shape[1] for text in (a, b))
    return cosine(*(run(model, text, length)[0][layer].ravel() for text in (a, b)))


def pair_scores(model, table, layer, pooling):
    """[row] pair, baseline and rank."""
    found = []
    for row in table.itertuples():
        rivals = set(table["paraphrase"]) - set(
            table["paraphrase"][table["sentence"] == row.sentence]
        )
        pair = sentence_cosine(model, row.sentence, row.paraphrase, layer, pooling)
        others = np.array(
            [sentence_cosine(model, row.sentence, rival, layer, pooling) for rival in rivals]
        )
        found.append(
            (
                pair,
                others.mean(),
                (others > pair + 1e-6).sum() + (abs(others - pair) <= 1e-6).sum() / 2,
            )
        )
    return np.transpose(found)


def tokens(model, text, spans):
    """The positions of each target's tokens, and of the special ones."""
    encoded = load(model)[0](text, return_offsets_mapping=True, return_special_tokens_mask=True)
    special = {i for i, flag in enumerate(encoded["special_tokens_mask"]) if flag}
    targets = [
        [
            i
            for i, (a, b) in enumerate(encoded["offset_mapping"])
            if i not in special and a < stop and b > start
        ]
        for start, stop in (map(int, span.split(":")) for span in spans.split())
    ]
    return targets, special


def whole_target(model, text, spans):
    return sorted({token for target in tokens(model, text, spans)[0] for token in target})


def word(model, text, spans, layer):
    return run(model, text)[0][layer, whole_target(model, text, spans)].mean(axis=0)


def attention(model, text, spans, layer, causal):
    """[head] raw, [head] relative, and the number of tokens; None without a query."""
    weights, target = run(model, text)[1][layer - 1], whole_target(model, text, spans)
    length, special = weights.shape[-1], tokens(model, text, spans)[1]
    queries = [
        q for q in range(length) if q not in {*special, *target} and (not causal or q > target[-1])
    ]
    if not queries:
        return None
    raw = np.mean([weights[:, q, target].sum(axis=1) for q in queries], axis=0)
    uniform = np.mean([len(target) / (q + 1 if causal else length) for q in queries])
    return raw, raw / uniform, length


def shift(model, text, spans, layer, against):
    tokenizer, network = load(model)
    ids, targets = tokenizer(text)["input_ids"], tokens(model, text, spans)[0]
    if against == "static":
        other = network.get_input_embeddings().weight.detach().numpy()[ids]
    else:
        hidden = whole_target(model, text, spans)
        masked = [tokenizer.mask_token_id if i in hidden else token for i, token in enumerate(ids)]
        other = tiny.plain_call(tokenizer, network, ids=masked)[0][layer]
    states = run(model, text)[0][layer]
    return np.mean(
        [cosine(states[target].mean(axis=0), other[target].mean(axis=0)) for target in targets]
    )


def hsic(x, y):
    """Equation 5 of Song et al. (2012)."""
    n = len(x)
    k, m = (z @ z.T * (1 - np.eye(n)) for z in (x, y))
    cross = k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 / (n - 2) * (k @ m).sum()
    return (np.trace(k @ m) + cross) / (n * (n - 3))


def cka(x, y):
    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))


def jackknife(statistic, groups):
    """The standard error of `statistic(mask)`, by leaving out each group in turn."""
    groups = np.asarray(groups)
    whole = statistic(np.ones(len(groups), bool))
    changes = np.array([statistic(groups != group) - whole for group in set(groups)])
    return np.sqrt((len(changes) - 1) / len(changes) * np.sum(changes**2, axis=0))


def freedom(groups):
    """Satterthwaite's, from the matrix that takes independent values to the jackknife's changes."""
    groups = np.asarray(groups)
    changes = np.array(
        [(groups != group) / np.sum(groups != group) - 1 / len(groups) for group in set(groups)]
    )
    eigenvalues = np.linalg.eigvalsh(changes @ changes.T)
    return eigenvalues.sum() ** 2 / np.sum(eigenvalues**2)


def against_zero(values, groups=None):
    values = np.asarray(values)
    groups = np.arange(len(values)) if groups is None else groups
    error = jackknife(lambda rows: values[rows].mean(), groups)
    reach = error * scipy.stats.t.ppf(0.975, freedom(groups))
    t = values.mean() / error
    return {
        "t": t,
        "p_clustered": 2 * scipy.stats.t.sf(abs(t), freedom(groups)),
        "ci_low": values.mean() - reach,
        "ci_high": values.mean() + reach,
    }


def comparison(first, second, a, b, groups=None, *, suffix=""):
    """The columns of a paired test."""
    a, b = np.asarray(a), np.asarray(b)
    found = {first: a.mean(), second: b.mean(), **against_zero(a - b, groups)}
    found["effect"] = np.mean(a - b) / np.std(a - b, ddof=1)
    found = {name + suffix: value for name, value in found.items()}
    margins = {f"{first}{suffix}_margin": a, f"{second}{suffix}_margin": b}
    return found | {name: margin(values, groups) for name, values in margins.items()}


def margin(values, groups=None):
    return against_zero(values, groups)["ci_high"] - np.mean(values)


def share_interval(scores, groups):
    """Wilson's, by solving its quadratic, for the size that Korn and Graubard define."""
    scores = np.asarray(scores, float)
    share = scores.mean()
    variance = jackknife(lambda rows: scores[rows].mean(), groups) ** 2
    pull = scipy.stats.t.ppf(0.975, freedom(groups)) ** 2
    if share in (0, 1):
        pull /= freedom(groups) + 1
    else:
        pull /= min(share * (1 - share) / variance, len(scores))
    return sorted(np.roots([1 + pull, -(2 * share + pull), share**2]))


def holm(p):
    return [min(1, max((len(p) - sum(r < q for r in p)) * q for q in p if q <= own)) for own in p]


def assert_line(line, expected):
    """Measures agree within 1e-4. Statistics divide by a small spread, which magnifies rounding."""
    for name, value in expected.items():
        statistic = name.split("_")[0] in ("t", "p", "effect")
        np.testing.assert_allclose(
            line[name], value, atol=1e-4, rtol=2e-3 * statistic, err_msg=name
        )
