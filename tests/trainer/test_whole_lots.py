"""Orders in whole lots, from an account's equity and its contracts."""

import numpy as np
import pytest

from hpo.reporting.market.predictions import lots_text, record_sentence
from tests.support.baskets import closes, pin, random_policy, write_files
from tests.support.markets import frame
from trials.common.errors import InputError

TABLE = closes()
CONTRACTS = "symbol,multiplier,lot\nA,50,\nB,1,100\nD,4000,1\n"
WORTH = TABLE.ffill().iloc[-1] * [50, 1, 1, 4_000]


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lots")
    write_files(folder / "bars", TABLE)
    policy = random_policy(folder, pin(folder, data="bars/*"))

    def run(contracts=CONTRACTS, equity=1e6, held=None, **options):
        for name, text in (("contracts", contracts), ("positions", held)):
            if text is not None:
                options[name] = folder / f"{name}.csv"
                options[name].write_text(text)
        return policy.predict(folder / "bars", equity=equity, **options)

    return run


def test_each_order_is_the_nearest_whole_lots_and_the_loss_is_told(predict):
    found, lots = predict(held="symbol,position\n"), {"A": 1, "B": 100, "D": 1}
    missed = wanted = 0
    for order in found.orders:
        exact, lot = order.target * 1e6 / WORTH[order.symbol], lots[order.symbol]
        assert order.target_units == round(exact / lot) * lot and order.units == abs(
            order.target_units
        )
        missed += abs(order.target_units - exact) * WORTH[order.symbol] / 1e6
        wanted += abs(order.target)
    assert 0 < found.rounding_loss == pytest.approx(missed / wanted)
    assert f"Rounding misses {missed / wanted:.0%} of the target" in lots_text(found)
    rows = found.table[found.table["symbol"] == "A"]
    np.testing.assert_array_equal(
        rows["units"], (rows["position"] * 1e6 / 50 / TABLE["A"].values).round()
    )


def test_a_small_account_is_told_what_it_cannot_hold(predict):
    found = predict(equity=100)
    assert found.rounding_loss == 1 and not any(order.units for order in found.orders)
    assert "that is 0 orders" in lots_text(found) and "of under half a lot" in lots_text(found)


def test_a_misspelt_contract_that_leaves_an_instrument_to_the_default_is_pointed_out(predict):
    assert "names AA, and not A" in " ".join(
        predict(CONTRACTS.replace("A", "AA") + "default,1").warnings
    )
    assert "--contracts" not in " ".join(predict(CONTRACTS + "ZZ,1").warnings)


def test_positions_may_be_given_in_units(predict):
    order = predict(held="symbol,units\na,-3\n").orders[0]
    assert order.position == pytest.approx(-3 * WORTH["A"] / 1e6)
    assert order.units == abs(order.target_units + 3)
    for held in (150, -40, 12_345):
        order = predict(held=f"symbol,units\nB,{held}\n").orders[1]
        assert order.units == abs(order.target_units - held)
        assert order.units % 100 == 0 or order.target_units == 0


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSymbol;Lot;Multiplier\r\n a ;;50\r\nB;100;1\r\n\r\nD;1;4e3\r\nZZ;1;1\r\n",
        "Contracts, 2026\nsep=;\nsymbol;multiplier;lot\nA;50,0;1\nB;1;100\nD;4000;1\n",
        'symbol,name,multiplier,lot\nA,"S&P, mini",50\ndefault,,1,100\nD,,4000',
    ],
)
def test_a_file_of_contracts_may_be_saved_in_many_ways(predict, text):
    assert predict(text).orders == predict().orders


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"contracts": None}, "both --equity and --contracts"),
        ({"equity": None}, "both --equity and --contracts"),
        ({"equity": 0}, "--equity is 0"),
        ({"equity": float("nan")}, "--equity is nan"),
        ({"contracts": "symbol,multiplier\nA,1\n"}, "no row for B, D"),
        ({"contracts": "symbol,size\nA,1\n"}, "the columns symbol and multiplier"),
        ({"contracts": "symbol;multiplier\nA;1.000\n"}, "decimals or for thousands"),
        ({"contracts": CONTRACTS + "A,5\n"}, "'A' twice"),
        ({"contracts": CONTRACTS.replace("50", '"1,000"')}, "multiplier of 'A' is '1,000'"),
        ({"contracts": CONTRACTS.replace("100", "-1")}, "lot of 'B' is '-1'"),
    ],
)
def test_an_account_that_cannot_be_used_is_refused(predict, keys, said):
    with pytest.raises(InputError, match=said):
        predict(**keys)


def test_one_instrument_finds_its_contract_by_its_files_name(tmp_path):
    (table := frame()).to_csv(tmp_path / "es.csv", index=False)
    policy = random_policy(tmp_path, pin(tmp_path, data="es.csv"), seeds=1)
    found = policy.predict(tmp_path / "es.csv", equity=1e7, contracts={"NQ": 20, "ES": 50}).table
    np.testing.assert_array_equal(
        found["units"], (found["position"] * 2e5 / table["Close"]).round()
    )


def test_a_few_bars_get_no_sharpe(predict):
    assert "on 5 bars, too few for a Sharpe" in record_sentence(
        predict(start=f"{TABLE.index[-5]:%F}")
    )
    assert ", give or take 1.00." in record_sentence(predict(start=f"{TABLE.index[-261]:%F}"))
