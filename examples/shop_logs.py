"""Made-up logs of a shop. A user tends to click, and then to buy, the items of one kind."""

import numpy as np
import pandas as pd

USERS = 200
ITEMS = 100
KINDS = 5


def impressions(day: int, queries: int = 3000) -> pd.DataFrame:
    """A row for each item that a query has shown. `history` holds earlier clicks."""
    random = np.random.default_rng(day)
    query = np.repeat(np.arange(queries), random.integers(3, 9, queries))
    user = random.integers(USERS, size=queries)[query]
    item = random.integers(ITEMS, size=len(query))
    price = random.random(len(query), np.float32)
    click = random.random(len(query)) < np.where(item % KINDS == user % KINDS, 0.7, 0.05)
    of_the_kind = np.arange(0, ITEMS, KINDS)
    history = [random.choice(of_the_kind, random.integers(1, 6)) + x % KINDS for x in user]
    return pd.DataFrame(
        {
            "query": query + day * queries,
            "user": [f"user-{number}" for number in user],
            "item": item,
            "history": history,
            "price": price,
            "click": click.astype(np.int64),
            "buy": (click & (random.random(len(query)) > price)).astype(np.int64),
        }
    )
