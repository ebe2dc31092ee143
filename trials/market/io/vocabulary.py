"""Lists what columns and months are called, in the languages that exports commonly use."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# Within a role, earlier spellings win. Accents and case do not count.
_SPELLINGS = {
    "time": """datetime timestamp date time datum fecha data dato day dt ts t epoch unix period
        zeit uhrzeit heure hora ora hour czas tid tijd tarih gmt utc tradedate dtyyyymmdd
        дата время 日期 时间 時間 日付 日時 時刻 年月日 날짜 일자 시간""",
    "open": """open o opening first eroffnung eroffnungskurs erster ouverture ouv apertura abertura
        openingskoers oppning oppningskurs otwarcie acilis открытие откр
        开盘 开盘价 開盤 開盤價 始値 시가""",
    "high": """high h hi max maximum highest hoch hochst hochstkurs tageshoch haut maximo maxima
        massimo hoog hoogste hogsta najwyzszy yuksek максимум макс 最高 最高价 最高價 高値 고가""",
    "low": """low l lo min minimum lowest tief tiefst tiefstkurs tagestief bas minimo minima laag
        laagste lagsta najnizszy dusuk минимум мин 最低 最低价 最低價 安値 저가""",
    "close": """close c closing schluss schlusskurs cloture fermeture cierre fechamento fecho
        chiusura slot slotkoers stangning stangningskurs slutkurs zamkniecie kapanis закрытие
        收盘 收盘价 收盤 收盤價 終値 종가 last letzter zuletzt dernier ultimo laatste
        settle settlement simdi
        price kurs cours prix precio preco prezzo koers цена value rate nav prc prccd""",
    "volume": """volume v vol volumen volumi wolumen volym hacim stuck stucke qty quantity shares
        tickvol объем 成交量 交易量 出来高 売買高 거래량 umsatz""",
    "symbol": """symbol ticker instrument pair code isin ric sym asset security stock contract
        name wkn permno lpermno permid permaticker secid figi gvkey cusip sedol
        simbolo symbole тикер 代码 股票代码 銘柄 종목코드""",
}
# The first few last for an instrument's life. The others may change, as at a reverse split.
_IDENTIFIERS = """permno lpermno permid permaticker secid gvkey
    securityid companyid figi isin cusip sedol wkn""".split()
LASTING = _IDENTIFIERS.index("securityid")
_ADJUSTED = {"adj", "adjusted", "ajuste", "ajustado", "bereinigt", "bereinigter", "angepasst"}
_GLUED = re.compile(r"(adj|adjusted|bid|ask|mid|px|price)?(open|high|low|close)(price|px|time)?")
# A name with one of these is about some other number.
_OTHER = set(
    """prev previous prior pre next change chg pct percent return interest week weeks 52 lag ma sma
    ema avg average vwap weighted taker vortag split splits dividend dividends""".split()
)
_HARMLESS = set(
    "day daily price px prices last plus de del kurs cours precio preco usd eur gbp jpy chf".split()
)

_MONTHS = """january januar janvier enero janeiro gennaio januari janner января январь
february februar fevrier febrero fevereiro febbraio februari февраля февраль
march marz maerz mrz mars marzo marco maart mrt марта
april avril abril aprile апреля апрель
may mai mayo maio maggio mei maj мая май
june juni juin junio junho giugno июня июнь
july juli juillet julio julho luglio июля июль
august aout agosto augustus августа
september septembre septiembre setembro settembre сентября сентябрь
october oktober octobre octubre outubro ottobre октября октябрь
november novembre noviembre novembro ноября ноябрь
december dezember decembre diciembre dezembro dicembre декабря декабрь"""


def plain(text: str) -> str:
    parts = unicodedata.normalize("NFKD", text.casefold().replace("ı", "i"))
    return "".join(each for each in parts if not unicodedata.combining(each))


_RANKS = {
    plain(word): (role, rank)
    for role, spellings in _SPELLINGS.items()
    for rank, word in enumerate(spellings.split())
}
LOOSE_CLOSE = _RANKS["price"][1]
"""From this rank on, a word means the close only for want of a better one."""


def identifier_rank(name: str) -> int | None:
    """Ranks a column that stays with an instrument when its ticker changes. Others give None."""
    words = re.findall(r"[^\W_]+", plain(name[:200]))
    known = (rank for rank, word in enumerate(_IDENTIFIERS) if word in (*words, "".join(words)))
    return next(known, None)


class ResultFormatter(NamedTuple):
    role: str
    rank: int
    """Lower for a more usual spelling."""
    decoration: frozenset[str]
    """The name's other words, such as `bid` or a ticker."""


@lru_cache(maxsize=4_096)
def meaning(name: str) -> ResultFormatter | None:
    words = []
    for word in re.findall(r"[^\W_]+|%", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]))):
        glued = _GLUED.fullmatch(word)
        words += [each for each in glued.groups() if each] if glued else [word]
    if len(words) > 1 and len(words[0]) == 1 and words[0].isdigit():  # As in "4. close".
        del words[0]
    known = {
        w: _RANKS[w]
        for w in words
        if w in _RANKS and (len(w) > 1 or len(words) == 1 or not w.isascii())
    }
    if not known or "%" in words or _OTHER & set(words):
        return None

    def precedence(word: str) -> tuple[int, int]:
        """Ranks a name's words, so that the lowest decides its role.

        `Close time` is a time, `Day high` is the high, and `Open price` is the open.
        """
        role, rank = known[word]
        if role == "time":
            return 0 if rank <= _RANKS["time"][1] else 2, rank
        return 3 if role == "symbol" or (role == "close" and rank >= LOOSE_CLOSE) else 1, rank

    word = min(known, key=precedence)
    role, rank = known[word]
    rest = set(words) - {word} - _HARMLESS
    if role == "close" and rest & _ADJUSTED:
        role, rest = "adj_close", rest - _ADJUSTED
    return ResultFormatter(role, rank, frozenset(rest))


@lru_cache(maxsize=4_096)
def month_of(word: str) -> int | None:
    """Returns the number of the month that `word` names or unambiguously starts, or else None."""
    start = plain(word)
    months = [
        number
        for number, names in enumerate(plain(_MONTHS).splitlines(), start=1)
        if any(name.startswith(start) for name in names.split())
    ]
    return months[0] if len(months) == 1 and len(start) >= 3 else None
