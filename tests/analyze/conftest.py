import pandas as pd
import pytest

import layerbank

# Beyond the plain rows: a second paraphrase of one sentence, a repeated row, a paraphrase that two
# sentences share, two targets, a target that ends its sentence, and cells left empty.
MORE_PAIRS = [
    (
        "hit the roof",
        "roof",
        "Dad hit the roof over the bill.",
        "The bill enraged Dad.",
        "A roof fell in.",
        "Mend the roof now.",
    ),
    (
        "on thin ice",
        "ice",
        "You are on thin ice with that joke.",
        "You are taking a risk with that joke.",
        "There is ice in the freezer.",
        "The ice melted by noon.",
    ),
    (
        "a walk in the park",
        "park",
        "That exam was a walk in the park, really.",
        "The exam was very easy.",
        "The park shuts at six.",
        "Our park has a pond.",
    ),
    (
        "pull the plug",
        "pulled plug",
        "They pulled the plug on it.",
        "They ended it.",
        "He pulled a plug from the wall.",
        "I pulled the bath plug out.",
    ),
    (
        "hit the sack",
        "sack",
        "Time to hit the sack",
        "Bedtime.",
        "The sack is full.",
        "A sack of flour split.",
    ),
    (
        "break the ice",
        "ice",
        "A joke can break the ice at work.",
        "",
        "Thick ice covers the lake.",
        "",
    ),
]
USES = [
    ("blow whistle", "blew whistle", "idiomatic", "She blew the whistle on the fraud."),
    ("blow whistle", "blew whistle", "literal", "The referee blew his whistle twice."),
    ("pull plug", "pulled plug", "literal", "He pulled the plug out of the sink."),
    ("blow whistle", "blew whistle", "idiomatic", "A clerk blew the whistle at last."),
    ("blow whistle", "blew whistle", "literal", "A child blew a tin whistle all day."),
    ("blow whistle", "blew whistle", "literal", "The guard blew the whistle and we left."),
    ("pull plug", "pulled plug", "idiomatic", "The bank pulled the plug on the deal."),
    ("pull plug", "pulled plug", "literal", "I pulled the plug from its socket."),
    ("pull plug", "pulled plug", "", "Somebody pulled the plug again."),
    ("cold feet", "feet", "idiomatic", "He got cold feet about the move."),
    ("cold feet", "feet", "literal", "Cold feet need warm socks."),
    ("cold feet", "feet", "literal", "Her cold feet woke me up."),
    ("hit roof", "hit roof", "idiomatic", "Mum hit the roof about it."),
    ("hit roof", "hit roof", "literal", "Hail hit the roof all night."),
]


@pytest.fixture(scope="session")
def pairs(pairs_csv):
    table = pd.read_csv(pairs_csv)
    table = pd.concat([table, pd.DataFrame(MORE_PAIRS, columns=table.columns)], ignore_index=True)
    return table.assign(id=[f"p{i}" for i in table.index], half=["a", "b"] * 6)


@pytest.fixture(scope="session")
def uses():
    return pd.DataFrame(USES, columns=["idiom", "target", "label", "sentence"])


@pytest.fixture(scope="session")
def bank(tmp_path_factory, pairs, uses, tiny_bert, tiny_bert_b, tiny_gpt2):
    """A float32 store with the datasets `pairs` and `uses`, for two encoders and a causal model."""
    store = tmp_path_factory.mktemp("analyze") / "features.zarr"
    extract = layerbank.extract.extract
    extract(pairs, store, [tiny_bert, tiny_bert_b], name="pairs", dtype="float32", pad_states=True)
    extract(pairs, store, [tiny_gpt2], name="pairs", dtype="float32")
    extract(uses, store, [tiny_bert, tiny_gpt2], name="uses", dtype="float32")
    return layerbank.open(store)


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    """Run the test twice: with all rows at once, and with a few at a time as on a large corpus."""
    if request.param == "in blocks":
        monkeypatch.setattr("layerbank.analyze._vectors.BLOCK_ROWS", 3)
        monkeypatch.setattr("layerbank.analyze._vectors.HELD_VALUES", 0)
        monkeypatch.setattr("layerbank.analyze.measures.ranking.BLOCK_SCORES", 20)
        monkeypatch.setattr("layerbank.analyze._concat.BLOCK_VALUES", 4000)
        monkeypatch.setattr("layerbank.analyze.measures.neurons.BLOCK_VALUES", 150)
        monkeypatch.setattr("layerbank.analyze._cka.GRAM_VALUES", 200)
        monkeypatch.setattr("layerbank.analyze._tables._LINES_AT_ONCE", 7)


@pytest.fixture
def quick_figures(monkeypatch):
    """Figures are built but not rendered, which is most of a report's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.touch())
