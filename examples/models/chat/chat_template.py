"""Splits a model's chat template into the fixed parts from which conversation.c builds each turn.

The template is a Jinja program, which the firmware can't run. So it is run here on a conversation of placeholders, and
what lies between those is kept.
"""

import re
from typing import NamedTuple

from tokeniser_tables import words
from transformers import PreTrainedTokenizerFast

from tritonrv import Error

# Each has spaces around it, so that a template which trims its messages is noticed.
SYSTEM, QUESTION, ANSWER = " \ue000system\ue000 ", " \ue000question\ue000 ", " \ue000answer\ue000 "


class Template(NamedTuple):
    """A turn is its opening or next-turn part, then the user's line, and then the closing part.

    Each part is tokens as far as the special token that is nearest to the line, and text from there on.
    """

    opening_tokens: list[int]
    opening_text: str
    next_turn_tokens: list[int]
    next_turn_text: str
    closing_text: str
    closing_tokens: list[int]


def template_tables(template: Template, context: int) -> dict[str, bytes]:
    """Return the contents of each of the template's tables, by its name."""
    fixed_tokens = len(template.opening_tokens) + len(template.closing_tokens)
    if fixed_tokens >= context:
        raise Error(f"the system prompt and the template take {fixed_tokens} tokens, but --context is {context}")
    return {name: part.encode() if isinstance(part, str) else words(part) for name, part in template._asdict().items()}


def split_template(tokeniser: PreTrainedTokenizerFast, system: str | None) -> Template:
    """Return the parts of the tokeniser's template. If `system` is None, the template chooses the system prompt."""
    opening, next_turn, closing = fixed_texts(tokeniser, has_system=system is not None)
    special_tokens = {added.content: token for token, added in tokeniser.added_tokens_decoder.items()}
    any_special = "|".join(map(re.escape, sorted(special_tokens, key=len, reverse=True)))

    def pieces_of(part: str) -> list[str | int]:
        """Return the part as text and special tokens by turns, with text at both ends."""
        pieces = re.split(f"({any_special})", part) if special_tokens else [part]
        pieces[1::2] = [special_tokens[spelling] for spelling in pieces[1::2]]
        # The system prompt goes in only now, so that nothing in it can become a special token.
        pieces[::2] = [text.replace(SYSTEM, system or "") for text in pieces[::2]]
        return pieces

    def tokens_of(pieces: list[str | int]) -> list[int]:
        tokens = []
        for piece in pieces:
            if isinstance(piece, str):
                tokens += tokeniser.encode(piece, add_special_tokens=False, split_special_tokens=True)
            else:
                tokens.append(piece)
        return tokens

    *opening_pieces, opening_text = pieces_of(opening)
    *next_turn_pieces, next_turn_text = pieces_of(next_turn)
    closing_text, *closing_pieces = pieces_of(closing)
    if not next_turn_pieces or next_turn_pieces[0]:
        raise Error("the chat template is not supported: it does not end an answer with a special token")
    return Template(
        tokens_of(opening_pieces), opening_text,
        tokens_of(next_turn_pieces), next_turn_text,
        closing_text, tokens_of(closing_pieces),
    )  # fmt: skip


def fixed_texts(tokeniser: PreTrainedTokenizerFast, has_system: bool) -> tuple[str, str, str]:
    """Return the text before the first question, that between an answer and a question, and that after a question."""
    if not tokeniser.chat_template:
        raise Error("the model has no chat template. Choose one that was trained to chat, such as an Instruct model.")

    def rendered(earlier_turns: int) -> str:
        messages = [("system", SYSTEM)] if has_system else []
        messages += [("user", QUESTION), ("assistant", ANSWER)] * earlier_turns + [("user", QUESTION)]
        conversation = [{"role": role, "content": content} for role, content in messages]
        try:
            return tokeniser.apply_chat_template(conversation, tokenize=False, add_generation_prompt=True)
        except Exception as error:  # a template is a program, and may fail in any way
            raise Error(f"the chat template failed: {error}") from None

    opening, _, closing = rendered(0).partition(QUESTION)
    next_turn = rendered(1).partition(ANSWER)[2].partition(QUESTION)[0]
    for earlier_turns in range(3):
        rebuilt = opening + QUESTION + closing + (ANSWER + next_turn + QUESTION + closing) * earlier_turns
        if rendered(earlier_turns) != rebuilt:
            raise Error("the chat template is not supported: it does more than put fixed text around each message")
    if has_system and SYSTEM not in opening:
        raise Error("the chat template has no place for a system prompt, so leave out --system")
    return opening, next_turn, closing
