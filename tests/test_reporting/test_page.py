"""The page builder."""

import re

import pandas as pd

from calib.reporting import Page
from calib.runtime import Finding


def test_a_page_explains_the_terms_that_it_uses_and_no_others():
    page = Page("Title", findings=[Finding("good", "Bare model:", "it is close.")])
    page.table(pd.DataFrame({"R-hat": [1.0], "ticker": ["LOO"]}), "PROCESSES in vol points.")
    assert re.findall("<dt>(.*?)</dt>", page.html()) == ["bare model", "vol points", "R-hat"]
    assert "<h2>Terms" not in Page("Title").html()
