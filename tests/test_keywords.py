"""Messages name an option as the caller would type it."""

import pytest

import layerbank
from layerbank.errors import LayerbankError
from layerbank.options._keywords import with_keywords
from layerbank.options._public import _flags
from tests import stores


@pytest.mark.parametrize(
    ("message", "respelt"),
    [
        ("Pass --on-bad-row skip.", 'Pass on_bad_row="skip".'),
        ("Keep less with --no-tokens or --layers.", "Keep less with tokens=False or layers=."),
        ("--pad-states needs --tokens", "pad_states=True needs tokens=True"),
        ("Use --window 512, or --layers 12.", 'Use window=512, or layers="12".'),
        ("--header names it. Leave --header out.", "header= names it. Leave header= out."),
        ("Use --column text=a,b --marks '[]'", "Use columns=\"text=a,b\" marks='[]'"),
        (
            "The model's head: give -m or `--for FILE`",
            'The model\'s head: give models= or `for_="FILE"`',
        ),
        ("Use --column a=b --column c=d.", 'Use columns=["a=b", "c=d"].'),
        ("It decides --bos/--no-bos.", "It decides bos=."),
        ("`foil` needs --chat and `sentence`", "`foil` needs chat=True and `sentence`"),
    ],
)
def test_flags_become_keywords(message, respelt):
    assert with_keywords(message, _flags(layerbank.extract.extract)) == respelt


@pytest.mark.parametrize(
    "message",
    [
        "Add it with: layerbank extract s#d s -m gpt2 --surprisal --no-tokens",
        "It needs `extract --format words --surprisal`.",
        "There is no column '--layers 1', nor \"it's --chat\".",
        "There is no store at /data/--chat or models--window, and --unknown is no flag of ours.",
    ],
)
def test_commands_and_the_users_own_text_stay(message):
    assert with_keywords(message, _flags(layerbank.extract.extract)) == message


def test_an_error_names_keywords_in_python_and_flags_in_a_command(tmp_path):
    stores.handmade(tmp_path / "store", {"sentence": ["a cat"]})
    with pytest.raises(LayerbankError, match="models= removes a whole model, and datasets= a"):
        layerbank.store.remove(tmp_path / "store", models="toy", datasets="made")
    result = stores.cli("store", "remove", tmp_path / "store", "-m", "toy", "--dataset", "made")
    assert "-m removes a whole model, and --dataset a" in result.stderr


def test_a_warning_names_keywords_and_is_printed_once_with_or_without_a_handler(tmp_path):
    stores.handmade(tmp_path, {"sentence": ["a cat"]})
    index = (tmp_path / "index.json").read_bytes()
    stores.handmade(tmp_path, {"sentence": ["a roof"]}, name="later")
    (tmp_path / "index.json").write_bytes(index)
    verify = "layerbank.store.verify(sys.argv[1])"
    code = f"import logging, sys, layerbank; {verify}; logging.basicConfig(); {verify}"
    plain, handled = stores.python(code, tmp_path).stderr.splitlines()
    assert plain.endswith("repair=True updates it.") and handled.endswith(f":{plain}")
    assert "--repair updates it." in stores.cli("store", "verify", tmp_path).stderr
