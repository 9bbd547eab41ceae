from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank import analyze
from layerbank.errors import LayerbankError
from tests import stores
from tests.analyze import direct

TREES = [  # split, words, heads, relations
    ("train", "The cat spilled the beans", "2 3 0 5 3", "det nsubj root det obj"),
    ("dev", "Her whistle was very cold", "2 5 5 5 0", "det:poss nsubj cop advmod root"),
    ("train", "Ice hit a roof", "2 0 4 2", "nsubj root det obj"),
    ("train", "Dad pulled the plug", "2 0 4 2", "nsubj root det obj"),
    ("test", "dad pulled the plug !", "2 0 4 2 2", "nsubj root det obj punct"),
    ("test", "A cold sack was hit", "3 3 5 5 0", "det amod nsubj:pass aux root"),
    ("test", "Cats like water", "2 0 _", "nsubj root _"),
]


def table_of(trees):
    cells = [(split, *(part.split() for part in parts)) for split, *parts in trees]
    return pd.DataFrame(cells, columns=["split", "words", "head", "deprel"])


def arcs(model, tree):
    """(relation, offset, {(layer, direction, head) that finds it}) for each arc."""
    _, text, heads, relations = tree
    ends = np.cumsum([len(word) + 1 for word in text.split()])
    spans = " ".join(
        f"{end - len(word) - 1}:{end - 1}" for word, end in zip(text.split(), ends, strict=True)
    )
    words, maps = direct.tokens(model, text, spans)[0], direct.run(model, text)[1]

    def points(layer, head, word):
        weights = [
            maps[layer - 1, head - 1][words[word]][:, other].sum(axis=1).mean() for other in words
        ]
        weights[word] = 0
        return np.argmax(weights) if any(weights) else None

    for child, (parent, relation) in enumerate(zip(heads.split(), relations.split(), strict=True)):
        if parent not in "0_":
            ends = {"to": (child, int(parent) - 1), "from": (int(parent) - 1, child)}
            found = {
                (n, way, h) for n, way, h in HEADS if points(n, h, ends[way][0]) == ends[way][1]
            }
            yield relation.split(":")[0], int(parent) - 1 - child, found


HEADS = list(product((1, 2, 3), ("to", "from"), (1, 2, 3, 4)))


def test_heads_are_chosen_on_some_sentences_and_scored_on_others(
    tiny_bert, tiny_gpt2, tmp_path, quick_figures
):
    store, models = tmp_path / "store", [tiny_bert, tiny_gpt2]
    layerbank.extract.extract(table_of(TREES), store, models, dtype="float32", tokens=False)
    table = analyze.syntax(store)
    for model, (_, lines) in zip(models, table.groupby("model", sort=False), strict=True):
        assert lines["relation"].tolist() == ["all", "nsubj", "det", "obj"]
        # The fourth sentence is also a test sentence, and so chooses nothing.
        sides = [
            [arc for tree in trees for arc in arcs(model, tree)] for trees in (TREES[:3], TREES[4:])
        ]
        for line in lines.itertuples():
            chosen, scored = (
                [arc for arc in side if line.relation in (arc[0], "all")] for side in sides
            )
            best = max(HEADS, key=lambda head, chosen=chosen: sum(head in arc[2] for arc in chosen))
            offset = Counter(arc[1] for arc in chosen).most_common(1)[0][0]
            assert (line.layer, line.direction, line.head, line.n) == (*best, len(scored))
            assert line.accuracy == pytest.approx(np.mean([best in arc[2] for arc in scored]))
            assert line.baseline == pytest.approx(np.mean([arc[1] == offset for arc in scored]))
    halves = analyze.syntax(store, where={"split": "train"})
    assert set(halves.query("relation == 'all'")["n"]) <= {3, 4}  # one of the three sentences
    assert "a fixed offset" in stores.cli("analyze", "all", store, "-o", tmp_path).stdout


def test_a_table_without_sound_trees_is_refused_by_its_column(bank, tiny_bert, tmp_path):
    with pytest.raises(LayerbankError, match="`head` and `deprel`"):
        analyze.syntax(bank, dataset="uses")
    layerbank.extract.extract(
        table_of([("test", "Cats purr", "3 0", "nsubj root")]), tmp_path / "s", tiny_bert
    )
    with pytest.raises(LayerbankError, match=r"`head` must give.* has '3'"):
        analyze.syntax(tmp_path / "s")
