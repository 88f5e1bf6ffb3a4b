"""`solve` behaves as a memoised recursive function does, at any depth."""

from tritonrv.compiler.recursion import all_hold, solve


def test_each_question_is_answered_once_and_depth_first():
    finished = []

    def fibonacci(n):
        parts = yield [n - 1, n - 2] if n > 1 else []
        finished.append(n)
        return sum(parts) or n

    assert solve(10, fibonacci, {}) == 55
    assert finished == [1, 0, *range(2, 11)]


def test_depth_is_no_limit():
    def length(n):
        return 1 + sum((yield [n - 1] if n else []))

    assert solve(100_000, length, {}) == 100_001


def test_all_hold_stops_at_the_first_that_does_not():
    def is_fine(name):
        return (yield from all_hold(["good", "bad", "never asked"])) if name == "all" else name == "good"

    known = {}
    assert not solve("all", is_fine, known)
    assert set(known) == {"all", "good", "bad"}
