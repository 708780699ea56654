import pickle

import pytest

from tracker import errors


@pytest.mark.parametrize(
    "error",
    [
        errors.InvalidBoxError("No area."),
    ],
    ids=repr,
)
def test_an_error_can_be_pickled(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.code, vars(copy)) == (
        type(error),
        str(error),
        error.code,
        vars(error),
    )
