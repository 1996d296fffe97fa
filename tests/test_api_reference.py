"""docs/api.md is what the docstrings say today."""

from docs import make_api


def test_the_api_reference_is_current():
    assert make_api.PAGE.read_text("utf-8") == make_api.reference(), "run `make api`"


def test_a_docstrings_sections_become_lists():
    docstring = "Do ``it``.\n\nParameters\n----------\na, b\n    Two\n    things.\nc\n    One."
    expected = "Do `it`.\n\nParameters:\n\n- `a, b`: Two things.\n- `c`: One."
    assert make_api.markdown(docstring) == expected
