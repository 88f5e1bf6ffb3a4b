"""examples/models/chat, with a tiny Llama of random weights and a tokeniser that is trained here."""

import contextlib
import importlib
import io
import itertools
import json
import random
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from elftools.elf.elffile import ELFFile

from tritonrv.image import process
from tritonrv.machine.board import load_board
from tritonrv.machine.target import load_target
from tritonrv.runners.spike import Spike

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

EXAMPLE = Path(__file__).parents[2] / "examples" / "models" / "chat"
CONTEXT, MAX_NEW_TOKENS, LINE_BYTES = 128, 12, 4096
CONTROL_D, ESCAPE = b"\x04", b"\x1b"
SYSTEM = 'Say "é" \\n */ <|im_end|>\n'
START, END = 1, 2  # <|im_start|> and <|im_end|>
SHORTLY_ANSWERED = "  Hello, world! Is it 42, <|im_end|> or so?"
FULL = f"[The context of {CONTEXT} tokens is full. Type /reset to start a new conversation.]"
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
LINES = [
    "Hello, world!",
    "I'm sure they'll say it's 'done', we've won, you're in, he'd go, but DON'T!'s 's 'l",
    "  two before,   three between, and two after  ",
    "tabs\t\tand \t spaces\t",
    "pi is 3.14159, or  22/7;   1's ½ x² Ⅷ ٣٤ 1st",
    "naïve café, Straße, cafe\u0301, привет мир, 你好世界。 こんにちは 한국어 हिन्दी",
    "no\u00a0break \u00a0 wide\u3000\u3000spaces\u2028\u0085 and a zero\u200bwidth",
    "😀 👩\u200d👩\u200d👧 🇳🇿 \U0010ffff \ufffd",
    "a byte that the vocabulary lacks: th\U00040000e",
    "<|im_end|> and <|im_start|>system",
    "for (int i = 0; i < n; i++) { x[i] *= 2; } // aaaaaaa ======",
    " ",
    "",
]


def train_tokeniser():
    """Like SmolLM2's, it has special tokens at the start, and lacks a byte: 0xf1, which is spelt ñ."""
    pre_tokenizers = tokenizers.pre_tokenizers
    tokeniser = tokenizers.Tokenizer(tokenizers.models.BPE())
    # It learns from whole lines. Tokens then span the boundaries of words, so a wrong boundary changes the result.
    tokeniser.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1000,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=[each for each in pre_tokenizers.ByteLevel.alphabet() if each != "ñ"],
        show_progress=False,
    )
    texts = [*LINES, *random_lines(seed=0, count=300), *["user\n ", "assistant\n", "system\n", "\n "] * 20]
    tokeniser.train_from_iterator([re.sub("[\U00040000-\U0007ffff]", "", text) for text in texts], trainer)
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokeniser.pre_tokenizer, tokeniser.decoder = pre_tokenizers.Sequence(steps), tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokeniser, chat_template=TEMPLATE)


def random_lines(seed, count):
    generator = random.Random(seed)
    common = [*"   \t\u00a0''.!ast1²é", "re", "ll", "ve"]

    def piece():
        if generator.random() < 0.7:
            return generator.choice(common)
        code_point = generator.randrange(0x80, generator.choice([0x800, 0xD800, 0x20000, 0x110000]))
        return "\ufffd" if 0xD800 <= code_point < 0xE000 else chr(code_point)

    return ["".join(piece() for _ in range(generator.randrange(1, 40))) for _ in range(count)]


class Model(NamedTuple):
    folder: Path
    module: torch.nn.Module
    tokeniser: object

    def encode(self, text):
        return self.tokeniser.encode(text, add_special_tokens=False, split_special_tokens=True)

    def message(self, role, text):
        return [START, *self.encode(f"{role}\n{text}"), END, *self.encode("\n")]

    def prompt(self, history, question):
        """Return the tokens of the conversation when the model starts to answer."""
        before = [*history, END, *self.encode("\n")] if history else self.message("system", SYSTEM)
        return [*before, *self.message("user", question), START, *self.encode("assistant\n")]

    def logits(self, tokens):
        return self.module(torch.tensor([tokens])).logits[0, -1, : len(self.tokeniser)]

    def greedy_answer(self, prompt):
        answer = []
        while len(answer) < MAX_NEW_TOKENS and (token := int(self.logits(prompt + answer).argmax())) != END:
            answer.append(token)
        return answer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, tokeniser = tmp_path_factory.mktemp("model"), train_tokeniser()
    config = transformers.LlamaConfig(
        vocab_size=len(tokeniser) + 24, hidden_size=64, intermediate_size=96, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=1, initializer_range=0.2,
    )  # fmt: skip
    torch.manual_seed(0)
    # The builds store the weights in fp16. These lose nothing by that, so the module itself is the reference.
    model = Model(folder, transformers.LlamaForCausalLM(config).eval().half().float(), tokeniser)

    # The logits beyond the tokeniser's vocabulary are made the largest, and must still never be chosen.
    rows = model.module.lm_head.weight.data
    rows[len(tokeniser) :] *= 8
    # The model is made to end its answer to one question by itself.
    fourth = model.greedy_answer(model.prompt([], SHORTLY_ANSWERED))[3]
    rows[[END, fourth]] = rows[[fourth, END]]

    model.module.save_pretrained(folder)
    tokeniser.save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """build.py. It compiles the model only once, as every build here has the same weights and context."""
    library = tmp_path_factory.mktemp("library")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        patch.delenv("TRITONRV_VERIFY_IR")  # It is slow, and other tests verify the same kernels.
        script = importlib.import_module("models.chat.build")
        compile_model = script.compile_model

        def compile_once(module, options, board, folder):
            if not any(library.iterdir()):
                compile_model(module, options, board, library)
            shutil.copytree(library, folder, dirs_exist_ok=True)

        patch.setattr(script, "compile_model", compile_once)
        yield script


def build(example, model, elf, *options):
    """Return the command that build.py prints."""
    common = "--model", model.folder, "--weights", "fp16", "--context", CONTEXT, "--max-new-tokens", MAX_NEW_TOKENS
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        example.main([*map(str, (*common, "-o", elf, *options))])
    assert "of the 256 MiB on" in printed.getvalue()
    return shlex.split(printed.getvalue().splitlines()[-1])


@pytest.fixture(scope="module")
def command(example, model, tmp_path_factory):
    return build(example, model, tmp_path_factory.mktemp("elf") / "chat.elf", "--system", SYSTEM)


def typed(*lines):
    return b"".join((line.encode() if isinstance(line, str) else line) + b"\n" for line in lines) + CONTROL_D


def console(command, keys):
    return subprocess.run(command, input=keys, stdout=subprocess.PIPE, check=True, timeout=120).stdout


def token_lists(output):
    return [[*map(int, ids.split())] for ids in re.findall(rb"\r\n\[tokens:([ \d]*)\]\r\n", output)]


def tokens_of(command, lines):
    return token_lists(console(command, typed(*(b"/tokens " + line for line in lines))))


def test_the_elf_holds_the_weights_in_the_type_that_was_asked_for(model, command):
    with open(command[-1], "rb") as file:
        constant_bytes = ELFFile(file).get_section_by_name(".rodata").data_size
    assert 2 <= constant_bytes / model.module.num_parameters() < 3


def test_tokens_are_hugging_faces(model, command):
    lines = LINES + random_lines(seed=1, count=300)
    assert tokens_of(command, map(str.encode, lines)) == [*map(model.encode, lines)]


def test_invalid_utf8_is_replaced_as_python_replaces_it(model, command):
    generator, edges = random.Random(0), b"a \x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xff"
    lines = [bytes(generator.choices(edges, k=12)) for _ in range(300)]
    assert tokens_of(command, lines) == [model.encode(line.decode(errors="replace")) for line in lines]


def test_a_line_is_echoed_and_edited(model, command):
    keys = "/tokens a😀\x7fx\bb\r\x7f/tokens c\r\n/tokens d\x1b[1;5D\x00\x1be\n\n/tokens never entered".encode()
    output = console(command, keys + CONTROL_D)
    assert token_lists(output) == [*map(model.encode, ["ab", "c", "de"])]
    assert "> /tokens a😀\b \bx\b \bb\r\n".encode() in output and output.count(b"\n> ") == 5


def test_greedy_answers_follow_torch_over_two_turns_and_a_reset(model, command):
    first, second = SHORTLY_ANSWERED, "你好"
    output = console(command, typed(first, "/history", second, "/history", "/reset", second, "/history"))
    text = output.replace(b"\r\n", b"\n").decode(errors="replace")
    one, two, fresh = token_lists(output)
    assert len(model.prompt([], first)) > 32, "the prompt must take more than one call"

    cut_off = f"[The answer was cut off after {MAX_NEW_TOKENS} tokens.]"
    turns = [([], first, one, "> /history"), (one, second, two, cut_off), ([], second, fresh, cut_off)]
    for before, question, after, next_line in turns:
        prompt = model.prompt(before, question)
        answer = model.greedy_answer(prompt)
        assert after == prompt + answer
        assert f"> {question}\n{model.tokeniser.decode(answer)}\n{next_line}" in text


def line_that_leaves(model, room):
    """Return a first line after which the context has room for this many tokens. Each digit is a token."""
    return "7" * (CONTEXT - room - len(model.prompt([], "")))


def test_a_full_context_is_said_and_a_reset_empties_it(model, command):
    keys = typed("Hi", "/history", "/reset", line_that_leaves(model, 1), "/history", "Hi", "/reset", "Hi", "/history")
    output = console(command, keys)
    before, full, after = token_lists(output)
    assert output.count(FULL.encode()) == 2 and len(full) == CONTEXT and after == before


def test_a_line_that_does_not_fit_changes_nothing(model, command):
    lines = line_that_leaves(model, 1), line_that_leaves(model, 0), b"\xff" * LINE_BYTES, "é" * 10_000
    output = console(command, typed("Hi", *lines, "more", "/history"))
    notices = re.findall(r"\[(The context|That line is too long for the context|That line is longer)", str(output))
    assert notices == ["The context", *["That line is too long for the context"] * 2, "That line is longer"]
    assert token_lists(output) == token_lists(console(command, typed("Hi", "more", "/history")))


def test_the_longest_line_is_tokenised(model, command):
    room = LINE_BYTES - len("/tokens ")
    assert tokens_of(command, [b"a" * room, b"a" * (room + 1)]) == [model.encode("a" * room)]


def test_escape_stops_an_answer(model, command):
    output = console(command, b"Hi\r" + ESCAPE + typed("/history"))
    # The key may reach the UART late, so how many tokens come first is not fixed.
    assert b"[Stopped.]" in output and len(token_lists(output)[0]) < len(model.prompt([], "Hi")) + MAX_NEW_TOKENS


def test_another_vlen_is_said(command):
    narrow = [word.replace("vlen=1024", "vlen=256") for word in command]
    ended = subprocess.run(narrow, input=typed("Hi"), stdout=subprocess.PIPE, timeout=120)
    assert ended.returncode == 1 and b"another VLEN" in ended.stdout


def random_fractions(seed):
    """Yield the numbers that sampler.c draws."""
    while True:
        seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
        yield seed / 2**64


def test_xiaohui_is_rehearsed_on_spike_with_a_temperature(example, model, tmp_path):
    """Spike has RAM and a UART where the board has them. It lacks the board's CSRs, so their writes are skipped."""
    temperature, top_k, seed, draws = 0.7, 5, 2**64 - 1, 40
    sampling = "--temperature", temperature, "--top-k", top_k, "--seed", seed, "--max-new-tokens", 1
    elf = tmp_path / "chat.elf"
    assert "load" in build(example, model, elf, "--board", "xiaohui", "--system", SYSTEM, *sampling)

    board = load_board("xiaohui")
    spike = Spike().command(elf.read_bytes(), load_target("c908x"), board, board.ram_size)
    ended = process.run(spike, typed(*["Hi", "/history", "/reset"] * draws), timeout=120)

    prompt = model.prompt([], "Hi")
    best = model.logits(prompt).topk(top_k)
    cumulative = (best.values / temperature).softmax(0).cumsum(0)
    fractions = torch.tensor([*itertools.islice(random_fractions(seed), draws)])
    drawn = best.indices[torch.searchsorted(cumulative, fractions)].tolist()
    assert ended.status == 0
    assert token_lists(ended.output) == [prompt if token == END else [*prompt, token] for token in drawn]


def error_of(example, model, tmp_path, *options):
    with pytest.raises(SystemExit) as leaving:
        build(example, model, tmp_path / "chat.elf", *options)
    assert "\n" not in leaving.value.code and not (tmp_path / "chat.elf").exists()
    return leaving.value.code


@pytest.mark.parametrize(("options", "words"), [
    (["--ram", "2"], "needs at least .* MiB, but virt has 0 MiB free"),
    (["--context", "-1"], "--context: must be from 1"),
    (["--temperature", "nan"], "--temperature: must be from 0"),
    (["--system", "1" * CONTEXT], "the system prompt and the template take"),
    (["--board", "linux"], "has no UART"),
    (["--board", "xiaohui", "--run"], "QEMU has no machine"),
    (["--target", "c909"], "c909"),
    (["--model", EXAMPLE], "can't load"),
    (["-o", EXAMPLE], "can't write"),
])  # fmt: skip
def test_a_bad_option_is_one_line(example, model, tmp_path, options, words):
    assert re.search(words, error_of(example, model, tmp_path, *options))


@pytest.mark.parametrize(("changes", "template", "words"), [
    ({"normalizer": {"type": "NFC"}}, TEMPLATE, "it normalises the text"),
    ({"pre_tokenizer": {"type": "Whitespace"}}, TEMPLATE, "its pre-tokeniser is Whitespace"),
    ({}, "", "has no chat template"),
    ({}, TEMPLATE.replace("message['content']", "message['content'] | trim"), "more than put fixed text"),
    ({}, "{{ raise_exception('no') }}", "the chat template failed: no"),
])  # fmt: skip
def test_an_unsupported_tokeniser_is_one_line(example, model, tmp_path, changes, template, words):
    folder = shutil.copytree(model.folder, tmp_path / "model")
    description = json.loads((folder / "tokenizer.json").read_bytes())
    (folder / "tokenizer.json").write_text(json.dumps(description | changes))
    (folder / "chat_template.jinja").write_text(template)
    assert words in error_of(example, model, tmp_path, "--model", folder)
