"""Each corpus's format, with sentences of our own."""

import json
import tarfile

import pytest

from layerbank.data import read
from layerbank.data.table import parse_spans
from layerbank.errors import LayerbankError


def write(folder, files, encoding="utf-8"):
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes("\n".join(lines).encode(encoding))
    return folder


def targets(dataset):
    rows = dataset.table.itertuples()
    return [
        " ".join(row.sentence[start:end] for start, end in parse_spans(row.spans)) for row in rows
    ]


def set_aside(dataset):
    assert not dataset.bad_rows
    return next(note for note in dataset.notes if note.startswith("Left out"))


def test_vnc_reads_one_copy_and_keeps_the_split_of_idioms(tmp_path):
    def copies(*rows):
        lines = [f"{text},{copy},{rest},1,C" for copy in range(10) for text, rest in rows]
        return ["sentence,fileName,mwe,label,pattNum,isCanon", *lines]

    files = {
        "DEV-Train.csv": copies(("I found it hard until I had found my feet", "find_foot,I")),
        "DEV-Test.csv": copies(
            ("The plug was pulled out", "pull_plug,L"), ("No such words", "pull_plug,L")
        ),
        "TEST-Train.csv": copies(
            ("She blew the whistle", "blow_whistle,I"), ("Blow it", "blow_whistle,Q")
        ),
        "TEST-Test.csv": copies(("We 've a word for it", "have_word,L")),
    }
    dataset = read(write(tmp_path / "vnc", files), format="vnc")
    assert dataset.name == "vnc"
    assert targets(dataset) == ["pulled plug", "found feet", "'ve word", "blew whistle"]
    assert dataset.table.loc[1, "spans"] == "28:33 37:41"
    assert dataset.table[["idiom", "lemmas", "label", "split"]].values.tolist() == [
        ["pull plug", "pull plug", "literal", "dev"],
        ["find foot", "find foot", "idiomatic", "dev"],
        ["have word", "have word", "literal", "test"],
        ["blow whistle", "blow whistle", "idiomatic", "test"],
    ]
    assert "2 of 6" in set_aside(dataset)


def test_pie_drops_identical_pairs_and_also_reads_by_column(tmp_path):
    lines = [
        "Idiom,Sense,Idiomatic_Sent,Literal_Sent,Idiomatic_Label,Literal_Label",
        *[
            'get cold feet,fear,"Oh , I got cold feet .","Oh , I got scared .",'
            "O O O B I I O,O O O B I O"
        ]
        * 2,
        "hit the roof,rage,He hit the roof .,He hit the roof .,O B I I O,O O O O O",
    ]
    path = write(tmp_path, {"data_cleaned.csv": lines}) / "data_cleaned.csv"
    dataset = read(path, format="pie")
    assert dataset.table["paraphrase"].tolist() == ["Oh , I got scared ."] * 2
    assert dataset.table.loc[0, "lemmas"] == "get cold foot"
    assert "spans" not in dataset.table
    assert "1 of 3" in set_aside(dataset)
    assert (
        len(read(path, columns={"sentence": "Idiomatic_Sent", "paraphrase": "Literal_Sent"}).table)
        == 3
    )


def test_semeval_takes_0_for_idiomatic_and_joins_gold_labels_by_id(tmp_path):
    files = {
        "train_zero_shot.csv": [
            "DataID,Language,MWE,Setting,Previous,Target,Next,Label",
            "t.1,EN,big fish,zero_shot,Before.,A big day for a Big Fish.,After.,0",
            "t.2,EN,night owl,zero_shot,Before.,Nothing of the kind.,After.,1",
            "t.3,XX,pé-frio,zero_shot,Antes.,Ele é pé-frio.,Depois.,0",
        ],
        "dev.csv": [
            "ID,Language,MWE,Previous,Target,Next",
            "7,EN,night owl,a,Night owls work late.,b",
            "5,EN,night owl,a,A night owl hooted.,b",
        ],
        "dev_gold.csv": ["ID,DataID,Language,Label", "5,d.2,EN,1", "7,d.1,EN,0"],
    }
    dataset = read(write(tmp_path, files), format="semeval")
    assert targets(dataset) == ["Night owls", "night owl", "Big Fish", "pé frio"]
    assert dataset.table[["id", "label", "split", "language"]].values.tolist() == [
        ["7", "idiomatic", "dev", "EN"],
        ["5", "literal", "dev", "EN"],
        ["t.1", "idiomatic", "train", "EN"],
        ["t.3", "idiomatic", "train", "XX"],
    ]
    assert "1 of 5" in set_aside(dataset)
    contexts = read(tmp_path, format="semeval", context="previous").table["text_context"]
    assert contexts.tolist() == ["a", "a", "Before.", "Antes."]
    plain = read(
        tmp_path / "train_zero_shot.csv", columns={"sentence": "Target"}, where={"Language": "EN"}
    )
    assert plain.table["sentence"].tolist() == ["A big day for a Big Fish.", "Nothing of the kind."]
    (tmp_path / "dev_gold.csv").unlink()
    unlabelled = read(tmp_path / "dev.csv", format="semeval")
    assert "label" not in unlabelled.table and "dev_gold.csv" in unlabelled.notes[0]


def test_epie_aligns_its_files_and_keeps_the_idiom_words_of_the_tagged_stretch(tmp_path):
    formal, static = "Formal_Idioms_Corpus/", "Static_Idioms_Corpus/Static_Idioms_"
    files = {
        formal + "Formal_Idioms_Words.txt": [
            "She kept a close eye on it .",
            "Behind his back .",
            "Too few",
        ],
        formal + "Formal_Idioms_Tags.txt": [
            "O B-IDIOM" + " I-IDIOM" * 4 + " O O",
            "B-IDIOM I-IDIOM I-IDIOM O",
            "O",
        ],
        formal + "Formal_Idioms_Candidates.txt": [
            "keep [pron] eye on",
            "behind [pron] back",
            "few",
        ],
        formal + "Formal_Idioms_Labels.txt": ["1", "0", "1", ""],
        formal + "translated_sentences.txt": ["She watched it .", "BEHIND HIS BACK .", "x"],
        static + "Words.txt": ["Take it just in case ."],
        static + "Tags.txt": ["O O B-IDIOM I-IDIOM I-IDIOM O"],
        static + "Candidates.txt": ["just in case"],
    }
    dataset = read(write(tmp_path, files), format="epie")
    assert targets(dataset) == ["kept eye", "back", "just case"]
    assert dataset.table[["label", "paraphrase", "kind"]].values.tolist() == [
        ["idiomatic", "She watched it .", "formal"],
        ["literal", "", "formal"],
        ["", "", "static"],
    ]
    assert "1 of 4" in set_aside(dataset)
    write(tmp_path, {formal + "Formal_Idioms_Labels.txt": ["1", "0"]})
    with pytest.raises(LayerbankError, match=r"Labels\.txt has 2 lines"):
        read(tmp_path, format="epie")


def test_magpie_tsv_has_no_quoting_and_puts_the_verb_first(tmp_path):
    files = {
        "10.tsv": ["Moves were made.\t1 0 1\tmake a move\tfigurative\tmisc\tNOUN VERB VERB"],
        "2.tsv": [
            '" Hail hit the roof,’\t0 0 1 0 1\thit the roof\tliteral\tidentical\tX',
            'Flags do not fit. "\t0 1\thit the roof\tliteral\tidentical\tX',
        ],
    }
    dataset = read(write(tmp_path, files), format="magpie")
    assert targets(dataset) == ["hit roof", "made Moves"]
    assert dataset.table[["id", "label"]].values.tolist() == [
        ["2-1", "literal"],
        ["10-1", "idiomatic"],
    ]
    assert dataset.table.loc[0, "sentence"].startswith('" Hail')
    assert "1 of 3" in set_aside(dataset)


def test_magpie_json_takes_the_middle_sentence(tmp_path):
    item = {
        "context": ["", "Before .", "The plan bore fruit .", "After .", "Later ."],
        "offsets": [[9, 13], [14, 19]],
        "idiom": "bear fruit",
        "confidence": 0.75,
    }
    items = [
        item | {"id": 4, "label": "i", "split": "training"},
        item | {"id": 5, "label": "l", "split": "development"},
        item | {"id": 6, "label": "?", "split": "test"},
        item | {"id": 7, "label": "i", "split": "test", "offsets": [[90, 95]]},
    ]
    dataset = read(
        write(tmp_path, {"m.jsonl": map(json.dumps, items)}) / "m.jsonl", format="magpie"
    )
    assert targets(dataset) == ["bore fruit"] * 2
    assert dataset.table[["id", "label", "split", "confidence"]].values.tolist() == [
        ["4", "idiomatic", "train", "0.75"],
        ["5", "literal", "dev", "0.75"],
    ]
    assert "2 of 4" in set_aside(dataset)


OPENMWE = {
    "corpus/README.md": ["Not an idiom."],
    "corpus/D/2677": [
        "I 2677 腹を割る 空腹の二人は<「腹を>少し<割って、>話した。",
        "L 2677 腹を割る <割った>魚の<腹を>見て、また<腹を><割る。>",
        "L 2677 腹を割る 印のない腹を割らない。",
        "I 2677 腹を割る <腹を>だけ。",
        "I 2677 腹を割る <腹を><割る",
    ],
    "corpus/D/2030": ["I 2030 手が出ない 高くて<手が><出なかった。>"],
    "corpus/D/0681": ["I 0681 顔に泥を塗る 親の<顔に><泥を><塗った。>"],
    "corpus/D/3087": ["I 3087 耳につく 音が<耳に><ついて>困る。"],
}


@pytest.mark.parametrize("packed", [False, True])
def test_openmwe_finds_verb_and_noun_inside_the_marked_phrases(tmp_path, packed):
    path = write(tmp_path, OPENMWE, "euc_jp") / "corpus"
    if packed:
        with tarfile.open(tmp_path / "corpus.tar.xz", "w:xz") as archive:
            archive.add(path, "corpus")
        path = tmp_path / "corpus.tar.xz"
    dataset = read(path, format="openmwe")
    table = dataset.table
    assert dataset.name == "corpus"
    assert targets(dataset) == ["塗っ 顔 泥", "出 手", "割っ 腹", "割る 腹", "割ら 腹", "つい 耳"]
    assert table["lemmas"].tolist() == ["塗る 顔 泥", "出る 手", *["割る 腹"] * 3, "付く 耳"]
    assert table.loc[2, ["id", "sentence", "spans", "label", "language"]].tolist() == [
        *("2677-1", "空腹の二人は「腹を少し割って、話した。", "11:13 7:8", "idiomatic", "JA")
    ]
    assert table.loc[3, "spans"] == "14:16 12:13"
    assert "2 of 8" in set_aside(dataset)
    # The two unusable rows are idiomatic, and do not count towards the filter.
    assert set(read(path, format="openmwe", min_per_label=0).table["idiom"]) == {"腹を割る"}
    with pytest.raises(LayerbankError, match="best has 1"):
        read(path, format="openmwe", min_per_label=1)


@pytest.mark.parametrize("format", ["pie", "epie", "magpie", "vnc", "openmwe", "semeval"])
@pytest.mark.parametrize("name", ["other.csv", "other.jsonl", "other.tar.xz", "."])
def test_the_wrong_input_for_a_format_is_explained(tmp_path, format, name):
    lines = ['{"sentence": "Hi."}'] if name.endswith("jsonl") else ["sentence,label", "Hi.,I"]
    write(tmp_path, {"other.csv" if name == "." else name: lines})
    with pytest.raises(LayerbankError, match=tmp_path.name):
        read(tmp_path / name, format=format)
