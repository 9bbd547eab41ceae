import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch

import layerbank
from layerbank import analyze, results
from layerbank.analyze._choices import credit
from layerbank.analyze._guessing import against_guess
from layerbank.analyze.measures.preference import lead_layers
from layerbank.errors import LayerbankError
from tests import stores, tiny
from tests.analyze import direct

ROWS = 30
SMALL = {"tokens": False, "attention": False}


@pytest.fixture(scope="module")
def quiz():
    """Questions with two, three and four choices."""
    random = np.random.default_rng(0)
    rows = []
    for number, question in enumerate(stores.sentences(ROWS)):
        starts = random.choice(tiny.WORDS, 2 + number % 3, replace=False)
        choices = [" ".join([start, *random.choice(tiny.WORDS, number % 2)]) for start in starts]
        answer = random.integers(len(choices))
        rows.append({"question": question, "choices": choices, "answer": answer})
    return pd.DataFrame(rows).assign(count=lambda table: table["choices"].map(len))


@pytest.fixture(scope="module")
def store(tmp_path_factory, quiz, tiny_gpt2):
    path = tmp_path_factory.mktemp("choices") / "store"
    layerbank.extract.extract(quiz, path, tiny_gpt2, lens=True, attribution=True, **SMALL)
    return path


@pytest.fixture(scope="module")
def bits(quiz, tiny_gpt2):
    """For each row, [layer, choice], from plain calls."""
    tokenizer, network = direct.load(tiny_gpt2)[0], tiny.plain_head(tiny_gpt2)

    @torch.no_grad()
    def of(question, choice):
        ids = torch.tensor(tokenizer(f"{question} {choice}")["input_ids"])
        start = len(tokenizer(question)["input_ids"])
        *inner, last = network(ids[None], output_hidden_states=True).hidden_states
        states = torch.cat([*map(network.transformer.ln_f, inner), last])
        chances = network.lm_head(states).log_softmax(-1)
        return -chances[:, range(start - 1, len(ids) - 1), ids[start:]].sum(1).numpy() / np.log(2)

    rows = quiz[["question", "choices"]].to_numpy()
    return [np.transpose([of(question, each) for each in choices]) for question, choices in rows]


@pytest.fixture(scope="module")
def right(quiz, bits):
    """[row, layer]"""
    return np.array([own.argmin(axis=1) for own in bits]) == quiz[["answer"]].to_numpy()


def test_accuracies_and_baselines_equal_a_direct_computation(store, quiz, bits, right):
    lengths = [np.char.str_len(choices) for choices in quiz["choices"]]
    rows = quiz.assign(
        accuracy=right[:, -1],
        accuracy_per_character=[(b[-1] / n).argmin() for b, n in zip(bits, lengths, strict=True)]
        == quiz["answer"],
        chance=1 / quiz["count"],
        shorter=[
            (n[answer] == n.min()) / (n == n.min()).sum()
            for n, answer in zip(lengths, quiz["answer"], strict=True)
        ],
    )
    names = ["accuracy", "accuracy_per_character", "chance", "shorter"]
    assert (rows["accuracy"] != rows["accuracy_per_character"]).any()
    table = analyze.preference(store, group="count").set_index("group_value")
    np.testing.assert_allclose(table.loc["", names].astype(float), rows[names].mean())
    np.testing.assert_allclose(table[names][1:], rows.groupby("count")[names].mean())
    of_four = analyze.preference(store, where={"count": "4"}).iloc[0]
    won = rows.query("count == 4")["accuracy"].sum()
    tails = scipy.stats.binom.cdf(won, 10, 0.25), scipy.stats.binom.sf(won - 1, 10, 0.25)
    direct.assert_line(of_four, {"n": 10, "p_clustered_chance": min(2 * min(tails), 1)})


def test_the_lens_shows_where_the_right_choice_takes_the_lead(store, right, tmp_path):
    line = analyze.preference(store, out=tmp_path).iloc[0]
    layers = range(right.shape[1])
    leads = [next((at for at in layers if row[at:].all()), np.nan) for row in right]
    assert len(set(leads) - {np.nan}) > 1
    np.testing.assert_equal(results.load(tmp_path, "preference_rows")["lead_layer"].tolist(), leads)
    assert line["lead_layer"] == pytest.approx(np.nanmean(leads))
    by_layer = results.load(tmp_path, "preference_layers")
    np.testing.assert_allclose(
        by_layer["stays_ahead"], [right[:, at:].all(1).mean() for at in layers]
    )
    for table in (by_layer, analyze.lens(store)):
        np.testing.assert_allclose(table["accuracy"], right.mean(axis=0))


def test_a_sentence_and_its_foil_are_two_choices(store, quiz, tiny_gpt2, tmp_path):
    two = quiz[quiz["count"] == 2]
    pairs = [
        {"question": question, "sentence": choices[answer], "foil": choices[1 - answer]}
        for question, choices, answer in two[["question", "choices", "answer"]].to_numpy()
    ]
    layerbank.extract.extract(
        pairs, tmp_path / "s", tiny_gpt2, context="question", lens=True, **SMALL
    )
    as_pairs = analyze.preference(tmp_path / "s", group="id").iloc[0]
    as_choices = analyze.preference(store, where={"count": "2"}, group="id").iloc[0]
    direct.assert_line(as_choices, as_pairs["accuracy":].to_dict())


def test_attribution_takes_no_wrong_choice_for_the_only_one(store):
    assert set(analyze.attribution(store)["of"]) == {"tokens"}
    assert set(analyze.attribution(store, where={"count": "2"})["of"]) == {"foil"}


@pytest.mark.parametrize("rows", [200, pytest.param(2100, marks=pytest.mark.slow)])
def test_a_question_runs_once_for_all_its_choices(rows, tiny_gpt2, tmp_path):
    random = np.random.default_rng(0)
    questions = [" ".join(random.choice(tiny.WORDS, 12)) for _ in range(rows)]
    table = pd.DataFrame({"question": questions, "choices": [tiny.WORDS[:4]] * rows, "answer": 0})
    vocabulary = tiny.plain(tiny_gpt2)[1].config.vocab_size
    fed = []

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings == vocabulary:
            fed.append(inputs[0].numel())

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        done = layerbank.extract.extract(table, tmp_path / "s", tiny_gpt2, surprisal=True, **SMALL)
    # Once for each choice would be all the tokens. Padding and the model's self-tests add some.
    assert 0.25 < sum(fed) / done["tokens"].sum() < 0.4


def test_the_store_s_commands_keep_the_choices(store, quiz, bits, tmp_path):
    whole = analyze.preference(store)
    copy = tmp_path / "copy"
    for command in (("copy", store, copy), ("verify", copy), ("info", copy)):
        assert stores.cli("store", *command).exit_code == 0
    pd.testing.assert_frame_equal(analyze.preference(copy), whole)

    words = tmp_path / "words.csv"
    stores.cli("store", "export", copy, "-o", words, "--column", "foil_3")
    fourth = [
        np.delete(own[-1], answer)[2]
        for own, answer in zip(bits, quiz["answer"], strict=True)
        if own.shape[1] == 4
    ]
    np.testing.assert_allclose(pd.read_csv(words).groupby("row")["surprisal"].sum(), fourth, 1e-4)

    stores.cli("store", "copy", store, tmp_path / "fewer", "--drop-column", "foil_2")
    with pytest.raises(LayerbankError, match="no multiple choice"):
        analyze.preference(tmp_path / "fewer")
    assert stores.cli("store", "remove", copy, "--dataset", "data").exit_code == 0
    assert not list(layerbank.open(copy).datasets)


def test_the_report_draws_accuracy_and_the_lead(store, quick_figures, tmp_path):
    done = stores.cli("analyze", "preference", store, "-o", tmp_path)
    assert "Per character" in done.stdout and "chance (0.361)" in done.stdout
    assert (tmp_path / "preference.png").exists() and (tmp_path / "preference_layers.png").exists()


def test_equal_best_choices_share_the_credit():
    costs = [[1, 2, 3], [2, 2, np.nan], [2, 2 + 1e-6, 2 - 1e-6], [2, 2, 1], [3, 2, np.nan]]
    assert credit(np.transpose(costs)).tolist() == [1, 1 / 2, 1 / 3, 0, 0]


def test_a_lead_counts_only_if_it_lasts():
    correct = np.transpose([[1, 1, 1], [1, 0, 1], [0.5, 1, 1], [1, 1, 0]])
    np.testing.assert_equal(lead_layers(correct, [0, 4, 6]), [0, 6, 4, np.nan])


@pytest.mark.parametrize(("rows", "won"), [(6, 0), (6, 5), (200, 65), (3000, 800)])
def test_single_rows_get_the_binomial_test(rows, won):
    tails = scipy.stats.binom.cdf(won, rows, 0.25), scipy.stats.binom.sf(won - 1, rows, 0.25)
    found = against_guess(np.arange(rows) < won, np.full(rows, 0.25), np.arange(rows))
    assert found == pytest.approx(2 * min(tails), rel=0.03 if rows > 1000 else 1e-9)


def test_groups_of_copies_are_significant_by_chance_at_most_one_time_in_twenty():
    groups = np.repeat(np.arange(8), [1, 1, 2, 2, 3, 5, 8, 13])
    chances = np.array([1 / 4, 1 / 5] * 4)
    false = 0
    for outcome in itertools.product([0.0, 1.0], repeat=8):
        if against_guess(np.take(outcome, groups), chances[groups], groups) < 0.05:
            false += np.where(outcome, chances, 1 - chances).prod()
    assert 0 < false <= 0.05
