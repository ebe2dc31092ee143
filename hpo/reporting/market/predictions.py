"""Puts an exported policy's record, and the orders that it would place, into words."""

from typing import TYPE_CHECKING

from hpo.reporting.sentences import counted
from trials.market.data.segments import LEAST_SCORED

if TYPE_CHECKING:
    from trials.market.live.orders import Order
    from trials.market.live.policy import Prediction

_ORDER_TYPES = {
    "market": "market order",
    "limit": "limit order",
    "ioc": "immediate-or-cancel order",
}


def record_sentence(prediction: "Prediction") -> str:
    bars, said = len(prediction.returns), f"From {prediction.start} on, "
    if bars < LEAST_SCORED:
        gain = (1 + prediction.returns).clip(min=0).prod() - 1
        return f"{said}it returned {gain:+.2%} on {counted(bars, 'bar')}, too few for a Sharpe."
    said += f"its Sharpe on these bars is {_with_margin(prediction.sharpe, bars, prediction)}."
    if prediction.searched_bars is None:
        return f"{said} That is no evidence if they include its training bars."
    if prediction.searched_bars:
        seen = counted(prediction.searched_bars, "bar")
        said += f" That is no evidence, since it includes {seen} of its training and validation."
        later, score = prediction.unseen_bars, prediction.unseen_sharpe
        if score is not None:
            said += f" On the later bars alone it is {_with_margin(score, later, prediction)}."
        elif later:
            said += f" Only {counted(later, 'bar')} came later, too few for a Sharpe."
    return said


def _with_margin(score: float, bars: int, prediction: "Prediction") -> str:
    """Adds the standard error that a Sharpe ratio has where there is no edge."""
    return f"{score:.2f}, give or take {(prediction.bars_per_year / bars) ** 0.5:.2f}"


def lots_text(prediction: "Prediction") -> str:
    orders = prediction.orders
    width = max((len(order.symbol or "") for order in orders), default=0)
    lines = [
        f"  {order.symbol or '':<{width}}  {order.side:<4} {order.units:,.10g}, to hold "
        f"{order.target_units:+,.10g}"
        for order in orders
        if order.units
    ]
    head = f"In whole lots, that is {counted(len(lines), 'order')}{', in units:' if lines else '.'}"
    lost = sum(not order.target_units for order in orders if abs(order.filled) > 1e-6)
    tail = f"Rounding misses {prediction.rounding_loss:.0%} of the target"
    tail += f", and leaves out {counted(lost, 'position')} of under half a lot" * bool(lost)
    return "\n".join([head, *lines, f"{tail}."])


def order_sentence(order: "Order") -> str:
    held = f"At the close of {order.time}, holding {order.position:+.3f}× equity, the policy would"
    if order.side == "hold":
        return f"{held} place no order."
    price = "for the next open" if order.price is None else f"at {order.price:.8g}"
    return (
        f"{held} {order.side} {order.size:.3f}× equity with a {order.urgency} "
        f"{_ORDER_TYPES[order.order_type]} {price}, toward a position of {order.target:+.3f}."
    ).replace("a aggressive", "an aggressive")


def orders_text(orders: list["Order"]) -> str:
    placed = [order for order in orders if order.side != "hold"]
    width = max((len(order.symbol or "") for order in placed), default=0)
    lines = [
        f"  {order.symbol:<{width}}  {order.side:<4} {order.size:.4f}, from {order.position:+.4f} "
        f"to {order.target:+.4f}"
        for order in placed
    ]
    head = (
        f"At the close of {max((order.time for order in orders), default='the last bar')}, the "
        f"policy would place {counted(len(placed), 'market order')} for the next open, in "
        f"shares of the whole equity{':' if placed else '.'}"
    )
    return "\n".join([head, *lines])
