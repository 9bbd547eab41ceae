import pytest

from layerbank.urls import without_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:pw@host/a.zarr.", "at https://me:***@host/a.zarr."),
        ("https://me:p@w@host:80/a@b", "https://me:***@host:80/a@b"),
        ("https://me:1234@host/a", "https://me:***@host/a"),
        ("https://token@host/a", "https://***@host/a"),
        ("ftp://me:a/b#c d@host/a", "ftp://me:***@host/a"),
        ("'https://host/a.zip?sig=a%2F&b=2', then", "'https://host/a.zip?***', then"),
        ("zip://a::https://me:pw@host/a", "zip://a::https://me:***@host/a"),
    ],
)
def test_passwords_tokens_and_signatures_are_hidden(text, shown):
    assert without_secrets(text) == shown == without_secrets(shown)


@pytest.mark.parametrize(
    "text",
    [
        "hf://datasets/owner/name@v1/a.zarr",
        "http://127.0.0.1:8000/a has no model gpt2@abc",
        "There is no store at http://host:8000: try gpt2@abc",
        "There is no store at s3://bucket: try gpt2@abc",
        "/home/me@work/a:b.zarr",
    ],
)
def test_other_text_stays(text):
    assert without_secrets(text) == text
