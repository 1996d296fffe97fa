"""What a header means: the synonyms of headers.toml, applied to one kind of table."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files

from calib.runtime import unknown_name

# The sections of headers.toml that each kind of table uses.
_KINDS = {
    "quotes": ("dated", "options", "listed", "quotes"),
    "contracts": ("dated", "options", "contracts"),
    "panel": ("dated", "options", "listed", "panel"),
    "prices": ("dated", "prices"),
    "curve": ("curve",),
    "dividends": ("dividends",),
}
_SIDES = {
    "call": ("calls", "call", "认购", "看涨", "ce", "c"),
    "put": ("puts", "put", "认沽", "看跌", "pe", "p"),
}
# A bracketed unit, or the suffix that pandas gives a repeated header.
_DECORATION = re.compile(r"(?<=.)[(\[].*?[)\]]|\.\d+$|[ _](pct|percent)$", re.IGNORECASE)

# The name of a column headed just "Calls" or "Put", which holds either symbols or prices.
OPTION = "option"
PRICES = ("bid", "ask", "price", "last", "implied_vol", "bid_vol", "ask_vol")
AMOUNTS = ("strike", "spot", "bid", "ask", "price", "last", "close", "adjusted")


@lru_cache(maxsize=4096)
def key(text: str) -> str:
    """`text` without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def own_name(header: str) -> str:
    """The name of a column that has no synonym: "Jump Rate (%)" is `jump_rate`."""
    return re.sub(r"\W+", "_", _undecorated(header).casefold()).strip("_")


@lru_cache(maxsize=4096)
def _undecorated(header: str) -> str:
    return _DECORATION.sub("", unicodedata.normalize("NFKC", header))


def side_in(text: str) -> str | None:
    """ "call" or "put", if a label such as a sheet's name mentions exactly one of them."""
    words = re.findall(r"[a-z]{3,}|认购|看涨|认沽|看跌", text.casefold())
    found = [side for side, names in _SIDES.items() if set(names).intersection(words)]
    return found[0] if len(found) == 1 else None


@dataclass(frozen=True)
class Meaning:
    """One reading of a header. `side` is "call" or "put" for a header such as "Call Bid"."""

    name: str
    rank: int
    side: str | None = None


@cache
def _synonyms(kind: str) -> dict[str, list[str]]:
    sections = tomllib.loads(files(__package__).joinpath("headers.toml").read_text("utf-8"))
    merged: dict[str, list[str]] = {}
    for section in _KINDS[kind]:
        for name, words in sections[section].items():
            merged.setdefault(name, []).extend(map(key, words))
    return {
        name: words if key(name) in words else [key(name), *words] for name, words in merged.items()
    }


@cache
def _meanings(kind: str) -> Mapping[str, Sequence[Meaning]]:
    plain: dict[str, list[Meaning]] = {}
    for name, words in _synonyms(kind).items():
        for rank, word in enumerate(words):
            plain.setdefault(word, []).append(Meaning(name, rank))
    sided: dict[str, Sequence[Meaning]] = {}
    for side, marks in _SIDES.items() if kind == "quotes" else ():
        for word, meanings in plain.items():
            if len(word) > 1 and meanings[0].name in (*PRICES, "symbol", "strike", "expiry"):
                both = [spelling for mark in marks for spelling in (mark + word, word + mark)]
                sided |= dict.fromkeys(both, tuple(replace(each, side=side) for each in meanings))
        sided |= dict.fromkeys(marks, (Meaning(OPTION, 0, side),))
    return sided | plain


class Vocabulary:
    """The column names of one kind of table, with the user's own `columns` (ours: theirs) first."""

    def __init__(self, kind: str, columns: Mapping[str, str] | None = None) -> None:
        if kind not in _KINDS:
            raise unknown_name("There is no kind of table", kind, _KINDS)
        self.kind = kind
        self.names = list(_synonyms(kind))
        self._known = _meanings(kind)
        self._chosen = {
            key(theirs) or theirs: self._ours(ours) for ours, theirs in (columns or {}).items()
        }

    def _ours(self, ours: str) -> Meaning:
        for meaning in self._known.get(key(ours), ()):
            return Meaning(meaning.name, -1, meaning.side)
        # A contracts table may hold the parameters of any model.
        if self.kind != "contracts":
            raise unknown_name("--column knows no column", ours, self.names)
        self.names.append(own_name(ours))
        return Meaning(own_name(ours), -1)

    def meanings(self, header: str) -> Sequence[Meaning]:
        """Every reading of `header`; none if it is not a known name."""
        if chosen := self._chosen.get(key(header) or header):
            return [chosen]
        found = self._known.get(key(_undecorated(header))) or self._known.get(key(header), ())
        # "Last %" is a change, and "Strike (%)" a moneyness.
        return () if found and "%" in header and found[0].name in AMOUNTS else found

    def score(self, row: Iterable[str]) -> int:
        """How many different names a row of headers holds."""
        worded = (cell for cell in row if cell and (self._chosen or not cell[0].isdigit()))
        return len({found[0].name for cell in worded if (found := self.meanings(cell))})

    def _stack_meanings(self, stack: Sequence[str]) -> Sequence[Meaning]:
        """ "IV" over "Bid" is one name. "Calls" over it is not: exports misplace such labels."""
        joined = [
            self.meanings(f"{_undecorated(other)} {stack[0]}") for other in stack[1:] if key(other)
        ]
        unsided = [found for found in joined if found and not found[0].side]
        if key(stack[0]) in self._chosen:
            unsided = []
        return next(filter(None, [*unsided, *map(self.meanings, stack)]), ())

    def assign(self, stacks: Sequence[Sequence[str]]) -> list[Meaning | None]:
        """Give each name to its best columns. A column's stack is its headers, main one first."""
        readings = [self._stack_meanings(stack) for stack in stacks]
        assigned: list[Meaning | None] = [None] * len(stacks)
        for name in [*self.names, OPTION]:
            claims = [
                (position, meaning)
                for position, meanings in enumerate(readings)
                for meaning in meanings
                if meaning.name == name and assigned[position] is None
            ]
            for position, meaning in claims:
                if meaning.rank == min(m.rank for _, m in claims if m.side == meaning.side):
                    assigned[position] = meaning
        return assigned
