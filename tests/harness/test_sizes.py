import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memkernel.errors import InputError
from memkernel.harness.sizes import as_flags, parse_size, with_sizes


def run(source, sizes):
    names = {}
    exec(with_sizes(source, sizes), names)
    return names


@pytest.mark.parametrize(
    "source",
    [
        "n = 8\nm = n * 2",
        "n: int = 8  # größe\nm = n * 2\n",
        "k, n = 1, 8\nm = n * 2",
        "k = n = 8\nm = n * 2",
        "s = 'é'; n = 8; m = n * 2",
        "n = (\n    8\n)\nn = 9\nm = n * 2",
        "n = 8\r\n\x0c\r\nm = n * 2\r\n",
    ],
)
def test_an_override_comes_before_what_is_derived(source):
    assert run(source, {"n": 3})["m"] == 6
    assert with_sizes(source, {"n": 3}).count("\n") == source.count("\n")


def test_a_shape_stays_a_tuple():
    assert run("shape = (4,)\nfull = (2,) + shape", {"shape": [5, 6]})["full"] == (2, 5, 6)


def test_an_unknown_size_lists_the_known():
    with pytest.raises(InputError, match="no size called 'q'; --set takes n, m"):
        with_sizes("n = 1\nm = 2", {"q": 1})


@pytest.mark.parametrize("text", ["n", "n=", "n=abc", "n='x'", "n=1e999", "n=open('f')", "n=1,2.5"])
def test_bad_sizes_are_refused(text):
    with pytest.raises(InputError, match="NAME=NUMBER"):
        parse_size(text)


@settings(derandomize=True, max_examples=50)
@given(st.integers(-(2**40), 2**40) | st.lists(st.integers(0, 2**40), min_size=1, max_size=5))
def test_flags_read_back(value):
    assert parse_size(as_flags({"n": value}).removeprefix("--set ")) == ("n", value)
