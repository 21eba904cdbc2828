import threading
import weakref

import numpy as np

from fedaudit.embedding.ahead import MOST_BYTES, read_ahead


def test_the_next_item_is_read_while_this_one_is_used():
    read, used = [threading.Event() for _ in range(3)], []
    read_ahead(
        range(3), lambda _: 1, lambda i: read[i].set(), lambda i, _: used.append((i, read[min(i + 1, 2)].wait(30)))
    )
    assert used == [(0, True), (1, True), (2, True)]


def test_a_large_item_is_let_go_before_the_next_is_read():
    made, alive = [], []

    def read(_):
        alive.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(volume := np.zeros(1)))
        return volume

    read_ahead(range(5), lambda _: MOST_BYTES // 2 + 1, read, lambda *_: None)
    assert alive == [0] * 5
