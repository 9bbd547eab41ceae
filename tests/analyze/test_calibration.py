"""Every test and interval of the analyses, on draws with no effect and with a planted one.

A draw has groups of very unequal size. The texts of a group come from a few families of near
copies, so its rows are far from independent. With no effect, families get their roles at random.
`pytest -s` prints the rates for docs/reference/statistics.md.
"""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import layerbank
from layerbank import analyze, results
from tests import stores, tiny

pytestmark = pytest.mark.slow

DRAWS = 200
PLANTED_DRAWS = 20
SKEWED_DRAWS = 600  # for a design whose rates lie too near the bounds for 200 draws to tell
WORDS = [word for word in tiny.WORDS if word != "cat"]
ROLES = ("sentence", "paraphrase", "foil", "sentence_2", "literal_1", "literal_2")


def family(number):
    """Three sentences about a cat, which differ only in their last word."""
    random = np.random.default_rng(number)
    before = " ".join(random.choice(WORDS, random.integers(2, 5)))
    after = " ".join(random.choice(WORDS, random.integers(1, 5)))
    return [f"{before} cat {after} {last}" for last in random.choice(WORDS, 3, replace=False)]


FAMILIES = np.array([family(number) for number in range(200)], object)


def groups_in(planted):
    return 60 if planted else 24


def with_no_effect(random, planted):
    """The rows that a design starts from."""
    count = groups_in(planted)
    sizes = np.ceil(3 * random.lognormal(0, 1, count)).astype(int)
    item = np.repeat(np.arange(count), sizes)
    families = random.choice(len(FAMILIES), (len(ROLES), count), replace=planted)
    rows = pd.DataFrame({"item": item})
    for role, own in zip(ROLES, families, strict=True):
        rows[role] = FAMILIES[own[item], random.integers(3, size=len(item))]
    rows["label"] = random.permutation(["idiomatic", "literal"] * (count // 2))[item]
    rows["score"] = random.normal(size=count)[item] + random.normal(0, 0.5, len(item))
    return rows


def misspelt(texts):
    """With the same tokens and some more, but none of the same words."""
    return texts.str.replace(r"(\w+)", r"\1q", regex=True)


def opening(texts):
    return texts.str.partition(" cat")[0]


def pairs(random, planted):
    rows = with_no_effect(random, planted).drop(columns=["literal_1", "literal_2"])
    if planted:
        rows["paraphrase"] = misspelt(rows["sentence"])
        rows["foil"] = misspelt(rows["foil"])
        rows["score"] = random.integers(2, size=len(rows))
        rows["sentence_2"] = rows["paraphrase"].where(rows["score"] == 1, rows["foil"])
        rows["sentence_2"] += np.where(random.random(len(rows)) < 0.5, " cat", "")
    return rows.drop(columns="label")


def controls(random, planted):
    rows = with_no_effect(random, planted)[["item", "sentence", "literal_1", "literal_2"]]
    if planted:
        rows["sentence"] = opening(rows["sentence"]) + " cat cat on"
        rows["literal_1"] = opening(rows["literal_1"]) + " very cat of"
        rows["literal_2"] = "a " + rows["literal_1"]
    return with_targets(rows, "sentence", "literal_1", "literal_2")


def labelled(random, planted):
    """All rows of a group have one label."""
    rows = with_no_effect(random, planted)[["item", "sentence", "label"]]
    if planted:
        middle = np.where(rows["label"] == "literal", " the" * 6, " hot" * 6)
        rows["sentence"] = opening(rows["sentence"]) + middle + " cat"
    return with_targets(rows, "sentence")


def idioms(random, planted):
    """Each idiom has both uses."""
    rows = controls(random, planted)
    uses = [
        pd.DataFrame({"item": rows["item"], "sentence": rows[column], "label": label})
        for column, label in zip(
            ROLES[:1] + ROLES[4:], ("idiomatic", "literal", "literal"), strict=True
        )
    ]
    rows = pd.concat(uses, ignore_index=True)
    if not planted:  # so that every pair of uses is as alike as any other
        rows["sentence"] = rows.groupby("item")["sentence"].transform(
            lambda texts: random.permutation(texts.to_numpy())
        )
    return with_targets(rows.assign(idiom="idiom " + rows["item"].astype(str)), "sentence")


def minimal_pairs(random, planted):
    rows = with_no_effect(random, planted)[["item", "sentence", "foil"]]
    if planted:  # fewer characters, but more tokens
        rows["foil"] = opening(rows["sentence"]) + " cat#####"
        rows["sentence"] = opening(rows["sentence"]) + " cat cat whistle"
    return rows


def guesses(random, planted):
    """Layer 0 guesses the token before. That is right as often as the target is `cat`."""
    rows = with_no_effect(random, planted)[["item"]]
    targets = np.where(
        random.random(groups_in(planted)) < 0.5, "cat", random.choice(WORDS, groups_in(planted))
    )
    repeats = random.random(groups_in(planted)) < (1 if planted else 0.5)
    texts = np.array(
        [
            f"the {word if again else 'very'} {word}"
            for word, again in zip(targets, repeats, strict=True)
        ]
    )
    rows["sentence"] = texts[rows["item"]]
    ends = rows["sentence"].str.len()
    return rows.assign(
        spans=(ends - np.char.str_len(targets)[rows["item"]]).astype(str) + ":" + ends.astype(str)
    )


def trees(random, planted):
    """A group's sentences share a tree. With no effect, a word's parent is any other word."""
    rows = with_no_effect(random, planted)[["item", "sentence"]]
    rows["words"] = rows.pop("sentence").str.split().str[:5]
    parents = (np.arange(5) + random.integers(1, 5, (groups_in(planted), 5))) % 5 + 1
    if planted:
        parents[:] = [0, 1, 1, 1, 1]
    rows["head"] = parents.astype(str)[rows["item"]].tolist()
    return rows.assign(deprel=[["dep"] * 5] * len(rows))


def reading_times(random, planted, bits):
    """A text has its own pace, and a word's noise carries over to the next."""
    rows = with_no_effect(random, planted)[["item", "sentence"]]
    pace = random.normal(300, 20, groups_in(planted))
    times = []
    for item, text in rows.to_numpy():
        noise = np.convolve(random.normal(0, 20, len(bits[text]) + 1), [1, 0.6], "valid")
        times.append((pace[item] + noise + 60 * planted * bits[text]).astype(str).tolist())
    words = rows.pop("sentence").str.split()
    frequency = words.map(lambda row: [str(1000 + sum(word.encode()) % 97) for word in row])
    return rows.assign(words=words, time=times, frequency=frequency)


def potentials(random, planted, signal):
    """A group has its own level, and the noise runs on along a text. Length and position count."""
    rows = with_no_effect(random, planted)[["item", "sentence"]]
    level = random.normal(size=groups_in(planted))
    values = []
    for item, text in rows.to_numpy():
        lengths = np.char.str_len(text.split())
        noise = lfilter([0.6], [1, -0.8], random.normal(size=len(lengths) + 9))[9:]
        baseline = 0.3 * lengths - 0.1 * np.arange(len(lengths))
        values.append(
            (level[item] + noise + baseline + planted * signal[text]).astype(str).tolist()
        )
    words = rows.pop("sentence").str.split()
    frequency = words.map(lambda row: [str(1000 + sum(word.encode()) % 97) for word in row])
    return rows.assign(words=words, potential=values, frequency=frequency)


def periods(random, planted):
    """Each word has 16 groups of uses. With an effect, its rating is the share in a new sense."""
    words = 40 if planted else 10
    word, place = np.divmod(np.arange(16 * words), 16)
    rating = random.permutation(np.linspace(0, 1, words))[word]
    is_new = planted & (place >= 16 - 8 * rating)
    item = np.repeat(np.arange(len(word)), np.ceil(random.lognormal(0, 1, len(word))).astype(int))
    families = random.integers(len(FAMILIES), size=len(word))
    columns = {"word": word, "period": place // 8, "score": rating}
    rows = pd.DataFrame({name: values[item] for name, values in columns.items()})
    rows["sentence"] = FAMILIES[families[item], random.integers(3, size=len(item))]
    rows = with_targets(rows.assign(item=item), "sentence")
    rows.loc[is_new[item], "sentence"] = rows["sentence"].str.replace("cat", "ice")
    return rows


def with_targets(rows, *columns):
    """The last `cat` of each text."""
    for column in columns:
        start = rows[column].str.rfind("cat")
        name = "spans" if column == "sentence" else f"{column}_spans"
        rows = rows.assign(**{name: start.astype(str) + ":" + (start + 3).astype(str)})
    return rows


def guess_the_last_token(model):
    model.wpe.weight *= 0.1
    model.wte.weight /= model.wte.weight.norm(dim=1, keepdim=True)


class Study:
    """One store, which gets a dataset of draws for each design."""

    def __init__(self, folder):
        self.store = folder / "store"
        self.model = tiny.build(
            "gpt2", folder / "model", depth=2, head=True, edit=guess_the_last_token
        )
        self._draws = {}

    def extract(self, rows, name):
        options = {"lens": True, "attribution": True, "tokens": False, "dtype": "float32"}
        layerbank.extract.extract(rows, self.store, self.model, name=name, **options)
        return layerbank.open(self.store).view(dataset=name)

    def word_bits(self):
        view = self.extract(FAMILIES.ravel().tolist(), "families")
        bits = {}
        for row, text in enumerate(view.table["sentence"]):
            ends = [stop for _, stop in view.token_spans(row)]
            first = np.searchsorted(ends, [start for start, _ in view.word_spans(row)], "right")
            bits[text] = np.add.reduceat(view.surprisal(row), first)
        return bits

    def draws(self, design, planted):
        """A view of each."""
        name = f"{design.__name__} {planted}"
        if name not in self._draws:
            if design is reading_times:
                design = partial(design, bits=self.word_bits())
            random = np.random.default_rng(0)
            count = SKEWED_DRAWS if design is idioms else DRAWS
            tables = [design(random, planted) for _ in range(PLANTED_DRAWS if planted else count)]
            view = self.extract(pd.concat(tables, ignore_index=True), name)
            ends = np.cumsum([len(table) for table in tables])
            self._draws[name] = [
                view.take(rows) for rows in np.split(np.arange(ends[-1]), ends[:-1])
            ]
        return self._draws[name]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("calibration"))


def run(analysis, views, **options):
    """The lines of all draws. `line` numbers those of one draw."""
    tables = [analysis(view, group="item", **options) for view in views]
    if "group_value" in tables[0]:
        tables = [table[table["group_value"] == ""].reset_index(drop=True) for table in tables]
    return pd.concat(tables, keys=range(len(tables)), names=["draw", "line"])


def significant(lines, suffix):
    """The share of draws in which the report would call any line significant."""
    return (lines[f"p_clustered_holm{suffix}"] < 0.05).groupby("draw").any().mean()


def coverage(lines, interval):
    """The share of intervals that hold the mean over all draws. `interval` names columns."""
    if isinstance(interval, str):
        values = lines[interval]
        low = values - lines[f"{interval}_margin"]
        high = values + lines[f"{interval}_margin"]
    else:
        values, low, high = (lines.eval(column) for column in interval)
    truth = values.groupby("line").transform("mean")
    return ((low <= truth) & (truth <= high))[low.notna()].mean()


def ci(value, suffix=""):
    return value, f"ci_low{suffix}", f"ci_high{suffix}"


USES = [ci("idiom - literal"), "idiom", "literal"]
WORD_PAIRS = [ci("idiom_literal - literal_literal"), "idiom_literal", "literal_literal"]
ATTENTION = [
    *USES,
    ci("idiom_relative - literal_relative", "_relative"),
    "idiom_relative",
    "literal_relative",
    ci("adjusted", "_adjusted"),
]
# An analysis, a design, the suffixes of its tests, its intervals, and further options.
CASES = [
    (analyze.similarity, pairs, [""], [ci("pair - baseline"), "pair", "baseline"], {}),
    (analyze.ranking, pairs, ["_overlap"], ["mean_rank", ("mrr", "mrr_low", "mrr_high")], {}),
    (analyze.contrast, pairs, ["_chance", "_overlap"], [ci("accuracy")], {}),
    (analyze.relatedness, pairs, ["", "_overlap"], [ci("spearman")], {}),
    (analyze.words, controls, [""], WORD_PAIRS, {}),
    (analyze.words, idioms, [""], WORD_PAIRS, {}),
    (analyze.attention, controls, ["", "_relative", "_adjusted"], ATTENTION, {}),
    (analyze.surprisal, controls, [""], USES, {}),
    (analyze.surprisal, idioms, [""], USES, {}),
    (analyze.shift, labelled, [""], [ci("literal - idiomatic"), "literal", "idiomatic"], {}),
    (analyze.preference, minimal_pairs, ["_chance", "_shorter"], [ci("accuracy")], {}),
    (analyze.lens, controls, [""], USES, {}),
    (
        analyze.lens,
        minimal_pairs,
        ["_chance", "_shorter"],
        [("accuracy", "accuracy_low", "accuracy_high")],
        {},
    ),
    (analyze.lens, guesses, ["_commonest"], [], {"layers": [0]}),
    (analyze.attribution, minimal_pairs, [""], [ci("effect")], {}),
    (
        analyze.attribution,
        controls,
        ["_difference"],
        [ci("effect"), ci("difference", "_difference")],
        {},
    ),
    (analyze.neurons, labelled, [""], [], {}),
    (analyze.syntax, trees, ["_baseline"], [ci("accuracy")], {}),
    (
        analyze.reading,
        reading_times,
        ["", "_advantage"],
        [ci("gain"), ci("advantage", "_advantage")],
        {"score": "time", "spillover": 1},
    ),
]


@pytest.mark.parametrize(
    ("analysis", "design", "tests", "intervals", "options"),
    CASES,
    ids=[f"{analysis.__name__}-{design.__name__}" for analysis, design, *_ in CASES],
)
def test_no_effect_is_rarely_significant_and_a_planted_one_is_found(
    study, analysis, design, tests, intervals, options
):
    null = run(analysis, study.draws(design, False), **options)
    planted = run(analysis, study.draws(design, True), **options)
    false = {suffix: significant(null, suffix) for suffix in tests}
    found = {suffix: significant(planted, suffix) for suffix in tests}
    covered = {str(interval): coverage(null, interval) for interval in intervals}
    print(f"\n{analysis.__name__}, {design.__name__}:")
    for name, rates in {"null": false, "planted": found, "covered": covered}.items():
        print(f"  {name}: {json.dumps({key: round(rate, 3) for key, rate in rates.items()})}")
    assert all(
        null[f"p_clustered{suffix}"].notna().groupby("draw").any().mean() > 0.95 for suffix in tests
    )
    assert max(false.values()) <= 0.09
    assert min(found.values()) >= 0.9
    assert min(covered.values(), default=1) >= 0.9


def test_the_tables_beside_the_main_ones_hold_too(study, tmp_path):
    def details(analysis, design, name, planted=False, **options):
        tables = []
        for view in study.draws(design, planted):
            analysis(view, group="item", out=tmp_path / name, **options)
            tables.append(results.load(tmp_path / name, name))
            shutil.rmtree(tmp_path / name)
        return pd.concat(tables, keys=range(len(tables)), names=["draw", "line"])

    heads = details(analyze.attention, controls, "attention_heads")
    planted = details(analyze.attention, controls, "attention_heads", planted=True)
    bins = details(analyze.reading, reading_times, "reading_bins", score="time", spillover=1)
    false = [significant(heads, suffix) for suffix in ("", "_relative", "_adjusted")]
    found = [significant(planted, suffix) for suffix in ("", "_relative", "_adjusted")]
    covered = [coverage(heads, interval) for interval in ATTENTION] + [coverage(bins, "mean")]
    print(f"\nheads, and last the bins:\n  null {false}\n  planted {found}\n  covered {covered}")
    assert max(false) <= 0.09
    assert min(found) >= 0.9
    assert min(covered) >= 0.9


def test_words_that_did_not_change_are_rarely_said_to_or_to_follow_their_ratings(study):
    def rates(lines):
        suffixes = ("_apd", "_prt", "_apd_count", "_prt_count")
        any_word = lines["changed"].groupby("draw").any().mean()
        return [any_word, *(significant(lines, suffix) for suffix in suffixes)]

    options = {"word": "word", "period": "period", "score": "score"}
    null = run(analyze.change, study.draws(periods, False), **options)
    false = rates(null)
    found = rates(run(analyze.change, study.draws(periods, True), **options))
    covered = [coverage(null, ci(f"spearman_{name}", f"_{name}")) for name in ("apd", "prt")]
    print(f"\nchange, words first:\n  null {false}\n  planted {found}\n  covered {covered}")
    assert max(false) <= 0.09
    assert min(found) >= 0.9
    assert min(covered) >= 0.9


def test_vectors_gain_nothing_from_noise_that_runs_along_a_text(study, tmp_path):
    """It needs word vectors and an untrained twin, and so has a store of its own."""
    store = tmp_path / "store"
    texts = FAMILIES.ravel().tolist()
    layerbank.extract.extract(texts, store, study.model, name="texts", surprisal=True)
    view = layerbank.open(store).view()
    vectors = {text: view.words(row)[2, :, 0] for row, text in enumerate(texts)}
    scale = 3 / np.concatenate(list(vectors.values())).std()
    signal = {text: scale * values for text, values in vectors.items()}

    def draws(planted, count):
        random = np.random.default_rng(0)
        tables = [potentials(random, planted, signal).assign(draw=n) for n in range(count)]
        rows = pd.concat(tables, ignore_index=True)
        for options in ({"surprisal": True}, {"random_weights": 1}):
            layerbank.extract.extract(rows, store, study.model, name=str(planted), **options)
        options = {"dataset": str(planted), "group": "item", "scores": "potential"}
        bank = layerbank.open(store)
        tables = [analyze.encoding(bank, where={"draw": n}, **options) for n in range(count)]
        lines = pd.concat(tables, keys=range(count), names=["draw", "line"])
        return lines[lines["model"] == view.model]

    null = draws(False, DRAWS)
    planted = draws(True, 3 * PLANTED_DRAWS)
    false = [significant(null, suffix) for suffix in ("", "_advantage")]
    found = [significant(planted, suffix) for suffix in ("", "_advantage")]
    # With no effect, most draws switch the ridge off, and rightly put its gain at 0. A few overfit
    # and pull the mean over draws below that. So only with an effect is that mean the truth.
    covered = [coverage(planted, ci("gain")), coverage(planted, ci("advantage", "_advantage"))]
    print(f"\nencoding, and its twin:\n  null {false}\n  planted {found}\n  covered {covered}")
    assert max(false) <= 0.09
    assert min(found) >= 0.9
    assert min(covered) >= 0.9


def test_the_cka_of_unrelated_layers_is_zero_however_few_the_rows(study, tmp_path):
    random = np.random.default_rng(0)
    repeats = np.ceil(3 * random.lognormal(0, 1, 12 * DRAWS)).astype(int)
    texts = np.repeat(stores.sentences(12 * DRAWS, longest=2), repeats)
    stores.handmade(tmp_path / "s", {"sentence": texts}, ["pooled"])  # with independent layers
    view = layerbank.open(tmp_path / "s").view()
    draws = np.split(np.arange(len(view)), np.cumsum(repeats)[11:-1:12])
    unrelated = np.mean([analyze.layers(view.take(rows))["cka"][1] for rows in draws])
    related = min(analyze.layers(view)["cka"][1] for view in study.draws(pairs, True))
    print(f"\nlayers: {unrelated:.3f} if unrelated, and at least {related:.3f} for neighbours")
    assert abs(unrelated) < 0.02
    assert related > 0.3
