"""Recursion that does not use Python's stack.

A kernel may hold a chain of thousands of ops that each need the one before, and much of the compiler asks a question
about a value by asking it about the value's operands. Such a function is written as a generator. It yields a list of
the questions that it needs answered, and is sent the list of their answers:

    def depth(value):
        depths = yield value.op.operands if value.op else []
        return 1 + max(depths, default=0)

    solve(value, depth, known={})
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")

Recursive = Generator[Sequence[Question], list[Answer], Answer]


def solve(
    question: Question, function: Callable[[Question], Recursive[Question, Answer]], known: dict[Question, Answer]
) -> Answer:
    """The answer to one question. `known` remembers every answer, so each question is worked out once.

    Questions are answered depth first and in the order asked, just as by ordinary recursion.
    """
    if question in known:
        return known[question]
    suspended: list[tuple[Question, Recursive[Question, Answer], Sequence[Question], list[Answer]]] = []
    call = function(question)
    answers: list[Answer] | None = None  # a generator must be started with None
    while True:
        try:
            asked = next(call) if answers is None else call.send(answers)
            answers = []
        except StopIteration as finished:
            answer: Answer = finished.value
            known[question] = answer
            if not suspended:
                return answer
            question, call, asked, answers = suspended.pop()
        while len(answers) < len(asked):
            further = asked[len(answers)]
            if further not in known:
                suspended.append((question, call, asked, answers))
                question, call, answers = further, function(further), None
                break
            answers.append(known[further])


def all_hold(questions: Iterable[Question]) -> Recursive[Question, bool]:
    """For `yield from`: whether every answer is true. Like `all`, it asks no more once one is false."""
    for question in questions:
        (holds,) = yield [question]
        if not holds:
            return False
    return True
