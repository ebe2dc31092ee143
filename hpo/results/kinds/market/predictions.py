"""Puts an exported policy's record, and the orders that it would place, into words."""

from typing import TYPE_CHECKING

from hpo.results.sentences import counted

if TYPE_CHECKING:
    from trials.tasks.market.live import Order
    from trials.tasks.market.policy import Prediction

_ORDER_TYPES = {
    "market": "market order",
    "limit": "limit order",
    "ioc": "immediate-or-cancel order",
}


def record_sentence(prediction: "Prediction") -> str:
    said = f"From {prediction.start} on, its Sharpe on these bars is {prediction.sharpe:.4f}."
    if prediction.searched_bars is None:
        return f"{said} That is no evidence if they include its training bars."
    if prediction.searched_bars:
        seen = counted(prediction.searched_bars, "bar")
        said += f" That is no evidence, since it includes {seen} of its training and validation."
        if prediction.unseen_sharpe is not None:
            said += f" On the later bars alone it is {prediction.unseen_sharpe:.4f}."
    return said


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
