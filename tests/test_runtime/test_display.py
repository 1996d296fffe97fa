"""Problems and results in a notebook."""

from html.parser import HTMLParser

import pandas as pd

import calib
from calib.reporting import Page
from calib.runtime import Finding, card
from tests import problems

HOSTILE = '"><script>alert(1)</script><img src=x>'


class Parsed(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text = {}, ""
        self.feed(shown if isinstance(shown, str) else shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_every_kind_of_part():
    table = pd.DataFrame({HOSTILE: [HOSTILE]}, index=pd.Index([HOSTILE], name=HOSTILE))
    parts = Finding("good", HOSTILE, HOSTILE), {HOSTILE: HOSTILE}, table, HOSTILE
    shown = Parsed(card(HOSTILE, *parts))
    assert shown.text.count(HOSTILE) == 10 and not shown.tags.keys() & {"script", "img"}


def test_a_report_shows_whole_in_a_frame():
    page = Page(HOSTILE)
    ((tag, attributes),) = Parsed(page).tags.items()
    assert tag == "iframe" and attributes["srcdoc"] == page.html()


def test_quotes_problems_and_results_show_their_figures():
    table = problems.lookback_table(count=200).assign(underlying=HOSTILE)
    many = calib.read_quotes(table, rate=0.03, dividend_yield=0.01)
    assert "200 rows" in Parsed(many).text and many._repr_html_().count("<tr") < 30
    problem = problems.lookback_problem().with_quotes(many)
    fit = problem.fit(seed=0)
    for thing in many, problem, fit:
        assert HOSTILE in Parsed(thing).text and "script" not in Parsed(thing).tags
    assert "LogNormal" in Parsed(problem).text
    assert (
        "Converged" in Parsed(fit).text and f"{fit.summary['q95'].iloc[0]:.5g}" in Parsed(fit).text
    )
    assert "Converged" in Parsed(problem.fit(seed=0, predictive=False)).text
    assert "laplace" in Parsed(calib.compare(problem, ["laplace"])).text
