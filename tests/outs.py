"""Result tables that a test makes up, saved as a run's are."""

from layerbank import results
from layerbank.options import common, option_of

SELECTION = {"where": option_of(common.Where)}


def saving(out):
    """Lines are told apart by `model`, `dataset` and `where`."""
    return results.Run("test", [], SELECTION, {}).saving(out)


def save(out, name, table, **options):
    with saving(out) as draft:
        draft.save(name, table, **options)
