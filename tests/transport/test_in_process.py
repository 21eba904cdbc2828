import threading

from fedaudit.transport.in_process import InProcess


def test_nodes_work_at_once_and_their_replies_keep_their_order():
    second_has_answered = threading.Event()

    def first(message):
        assert second_has_answered.wait(30)
        return message + b"1"

    def second(message):
        second_has_answered.set()
        return message + b"2"

    handlers = {"a": first, "b": second, **dict.fromkeys("cdefg", bytes)}
    replies = list(InProcess(handlers, threads=2).exchange(list(handlers), b"m"))
    assert replies == [("a", b"m1"), ("b", b"m2"), *((node, b"m") for node in "cdefg")]
