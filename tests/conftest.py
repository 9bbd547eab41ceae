import os
import ssl
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path

import pytest

# Tiny models gain nothing from threads, and test processes run side by side.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_PROGRESS_BARS="1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LAYERBANK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@cache
def has_network():
    """Any answer from the hub counts, an error too: a test must then fail, not skip."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return False
    try:
        urllib.request.urlopen(
            urllib.request.Request(constants.ENDPOINT, method="HEAD"), timeout=20
        ).close()
    except urllib.error.HTTPError:
        return True
    except urllib.error.URLError as error:
        return isinstance(error.reason, ssl.SSLError)
    return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and not has_network():
        pytest.skip("there is no network")


def _tiny(name, family, **options):
    @pytest.fixture(scope="session", name=f"tiny_{name}")
    def fixture(tmp_path_factory):
        from tests import tiny

        return tiny.build(
            family,
            tmp_path_factory.mktemp("models") / f"tiny-{name}",
            head=family != "t5",
            **options,
        )

    return fixture


tiny_bert = _tiny("bert", "bert")
tiny_bert_b = _tiny("bert_b", "bert", depth=2, seed=1)
tiny_distilbert = _tiny("distilbert", "distilbert")
tiny_roberta = _tiny("roberta", "roberta")
tiny_xlmr = _tiny("xlmr", "xlmr")
tiny_modernbert = _tiny("modernbert", "modernbert")
tiny_gpt2 = _tiny("gpt2", "gpt2")
tiny_llama = _tiny("llama", "llama")
tiny_t5 = _tiny("t5", "t5")


@pytest.fixture(scope="session")
def pairs_csv():
    return str(Path(__file__).parent / "fixtures" / "pairs.csv")
