import pytest

from layerbank.data import read
from layerbank.extract import extract


@pytest.fixture(scope="session")
def labelled():
    """Six idioms of the bundled set, some of which share a word."""
    table = read("verb-nouns").table
    idioms = table["idiom"].unique()[:6]
    table = (
        table[table["idiom"].isin(idioms)]
        .groupby(["idiom", "label"])
        .head(6)
        .reset_index(drop=True)
    )
    lengths = table["sentence"].str.len()
    return table.assign(
        length=lengths.rank(method="first").map(
            lambda rank: ["short", "medium", "long"][int(rank - 1) // 24]
        ),
        size=lengths,
        part=[["train", "train", "dev", "test"][row % 4] for row in range(len(table))],
        half=[["train", "train", "train", "test"][row % 4] for row in range(len(table))],
    )


@pytest.fixture(scope="session")
def store(labelled, tiny_bert, tmp_path_factory):
    """Read-only: datasets `uses` and, with neither targets nor idioms, `plain`."""
    location = str(tmp_path_factory.mktemp("classify") / "features.zarr")
    for name, table in {"uses": labelled, "plain": labelled[["sentence", "length"]]}.items():
        extract(
            table, location, [tiny_bert], name=name, tokens=False, attention=False, device="cpu"
        )
    return location
