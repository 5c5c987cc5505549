"""What a client sees, through the official one where it can be."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import card
from card.data.chat import chat_tokens
from card.decoding.request import Request
from flows.serving.guard import MAX_BODY_BYTES
from tests.commands import fetch, serving
from tests.models import CHAT_TEMPLATE

KEY = "a key for the tests"
AUTH = {"Authorization": f"Bearer {KEY}"}
HELLO = [{"role": "user", "content": "hello <|start|>"}]


@pytest.fixture(scope="module")
def folder(finished_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cwd")
    (shutil.copytree(finished_run.result["model"], folder / "my/chat") / "chat_template.jinja").write_text(
        CHAT_TEMPLATE
    )
    return folder


@pytest.fixture(scope="module")
def address(finished_run, folder):
    words = ["serve", "best", "my/chat", "--workspace", finished_run.workspace]
    with serving(words, "/health", cwd=folder, env=os.environ | {"CARD_API_KEY": f"{KEY}\n"}) as (address, process):
        yield address
    assert process.returncode == 0


@pytest.fixture(scope="module")
def client(address):
    return openai.OpenAI(base_url=f"{address}/v1", api_key=KEY, max_retries=0)


@pytest.fixture(scope="module")
def model(folder):
    return card.load(folder / "my/chat")


def post(address, path, **body):
    status, _, content = fetch(address + path, body, **AUTH)
    assert status == 200, content
    return json.loads(content)


def test_every_kind_of_prompt_gets_what_python_gives(client, model):
    expected, tokens = model.generate("def é", 24, seed=1, temperature=1.0), model.tokenizer.encode("def é")
    for prompt in "def é", ["def é"], tokens, [tokens], [model.tokenizer.start, *tokens]:
        reply = client.completions.create(model="best", prompt=prompt, max_tokens=24, seed=1)
        assert (reply.choices[0].text, reply.choices[0].finish_reason) == (expected.text, expected.finish_reason)
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (1 + len(tokens), expected.tokens)


@pytest.mark.parametrize("more", [{}, {"echo": True, "logprobs": 2}, {"extra_body": {"threshold": 0.1}, "logprobs": 0}])
def test_a_stream_adds_up_to_the_whole_reply(client, more):
    request = {
        "model": "best",
        "prompt": ["a é", "import"],
        "n": 2,
        "max_tokens": 100,
        "seed": 2,
        "stop": ["the"],
    } | more
    whole = client.completions.create(**request)
    *chunks, last = client.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert len({choice.text for choice in whole.choices}) == 4
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(each.text for each in own) == choice.text
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [choice.finish_reason]
        for key in ("tokens", "text_offset") if more else ():
            assert [entry for each in own for entry in getattr(each.logprobs, key)] == getattr(choice.logprobs, key)
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


@pytest.mark.parametrize("decode", [{}, {"threshold": 0.05, "block_size": 4, "max_steps": 2}])
def test_an_echo_scores_as_python_does_in_the_shape_that_the_harness_reads(address, model, decode):
    texts = ["def naïve(x): return x", "import os", "é"]
    prompts = [post(address, "/tokenize", prompt=text, add_special_tokens=False)["tokens"] for text in texts]
    request = {"prompt": prompts, "echo": True, "max_tokens": 1, "logprobs": 1, "temperature": 0} | decode
    for text, prompt, choice in zip(
        texts, prompts, post(address, "/v1/completions", model="best", **request)["choices"], strict=True
    ):
        arrays = choice["logprobs"]
        assert {len(array) for array in arrays.values()} == {len(prompt) + 1}
        assert sum(arrays["token_logprobs"][:-1]) == pytest.approx(model.score(text, **decode).log_likelihood, rel=1e-5)
        assert arrays["token_logprobs"][-1] == max(arrays["top_logprobs"][-1].values())
        assert (arrays["text_offset"][-1], choice["text"][: len(text)]) == (len(text), text)
        for token, offset in zip(arrays["tokens"][:-1], arrays["text_offset"], strict=False):
            assert token.startswith("bytes:") or text[offset:].startswith(token)


def test_an_echo_alone_and_with_the_start_token(client, model):
    start, tokens = model.tokenizer.start, model.tokenizer.encode("import os")
    hidden, shown = client.completions.create(
        model="best", prompt=[tokens, [start, *tokens]], echo=True, logprobs=0, max_tokens=0
    ).choices
    assert (hidden.text, shown.text, hidden.finish_reason) == ("import os", "import os", "length")
    assert shown.logprobs.token_logprobs == [None, *hidden.logprobs.token_logprobs]


def test_the_tokenizer_routes(address, model):
    text = "é <|start|> 🙂" * 400
    tokens = post(address, "/tokenize", model="best", prompt=text)["tokens"]
    assert tokens == [model.tokenizer.start, *model.tokenizer.encode(text)]
    assert post(address, "/detokenize", tokens=tokens)["prompt"] == text
    end = json.loads(fetch(f"{address}/tokenizer_info", **AUTH)[2])["eos_token"]
    assert post(address, "/tokenize", prompt=end, add_special_tokens=False)["tokens"] == [model.tokenizer.start]


def test_a_reply_says_which_pass_made_each_token(client, model):
    extra = {"block_size": 4, "max_steps": 1, "token_forwards": True}
    reply = client.completions.create(model="best", prompt="x", max_tokens=10, temperature=0, extra_body=extra)
    (choice,) = reply.choices
    assert (choice.token_forwards, reply.usage.forwards) == ([1, 1, 1, 1, 2, 2, 2, 2, 3, 3], 3)
    assert "".join(choice.token_texts) == choice.text


def test_the_fingerprint_follows_the_decoding_settings_and_not_the_sampling(client):
    def fingerprint(**fields):
        return client.completions.create(model="best", prompt="", max_tokens=1, extra_body=fields).system_fingerprint

    assert fingerprint() == fingerprint(temperature=0, seed=1) == client.models.retrieve("best").system_fingerprint
    assert len({fingerprint(), fingerprint(threshold=0.5), fingerprint(threshold=0.6)}) == 3


def test_concurrent_requests_in_several_modes_and_bad_ones_do_not_disturb_each_other(client, model):
    modes = [{"mode": "single"}, {"mode": "exact"}, {"threshold": 0.1, "block_size": 4}] * 5

    def text(seed):
        with pytest.raises(openai.BadRequestError):
            client.completions.create(model="best", prompt=[[1], [10**6]])
        return client.completions.create(model="best", prompt="x", seed=seed, extra_body=modes[seed]).choices[0].text

    with ThreadPoolExecutor(15) as pool:
        texts = list(pool.map(text, range(15)))
    assert texts == [
        model.generate("x", 16, seed=seed, temperature=1.0, **mode).text for seed, mode in enumerate(modes)
    ]


def test_chat_continues_the_template(client, model):
    prompt = tuple(chat_tokens(model.tokenizer, HELLO))
    (expected,) = model.engine.run([Request(prompt, 30, model.settings(temperature=1.0, seed=3))])
    request = {"model": "my/chat", "messages": HELLO, "max_completion_tokens": 30, "seed": 3}
    (choice,) = client.chat.completions.create(**request, logprobs=True, top_logprobs=2).choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected.text.take(final=True))
    assert bytes(byte for each in choice.logprobs.content for byte in each.bytes) == expected.text.data
    with client.chat.completions.stream(**request) as stream:
        message = stream.until_done().current_completion_snapshot.choices[0].message
    assert message.content == choice.message.content
    assert client.chat.completions.create(
        **request | {"messages": [*HELLO, choice.message], "max_completion_tokens": 1}
    )
    with pytest.raises(openai.BadRequestError, match="no chat template"):
        client.chat.completions.create(model="best", messages=HELLO)
    with pytest.raises(openai.BadRequestError, match="tools is not supported"):
        client.chat.completions.create(**request, tools=[{"type": "function", "function": {"name": "f"}}])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": "é " * 100}, "takes 301 tokens"),
        ({"prompt": "a " * 10**6}, "at least"),
        ({"prompt": ["a", 1]}, "prompt must be"),
        ({"prompt": [-1]}, "from 0 to"),
        ({"prompt": []}, "from 1 to 128"),
        ({"prompt": ["a"] * 17, "n": 8}, "from 1 to 128"),
        ({"max_tokens": 10**9}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"frequency_penalty": 0.5}, "frequency_penalty is not supported"),
        ({"logit_bias": {"5": 100}}, "is not supported"),
        ({"best_of": 3}, "best_of"),
        ({"logprobs": 21}, "logprobs"),
        ({"suffix": "x"}, "cannot see the right side"),
        ({"stop": [""]}, "stop must be"),
        ({"extra_body": {"mode": "exact", "threshold": 0.5}}, "no effect"),
        ({"extra_body": {"treshold": 0.5}}, "Did you mean threshold"),
        ({"extra_body": {"mode": "fast"}}, "threshold"),
        ({"extra_body": {"repetition_penalty": 1.2}}, "repetition_penalty is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(client, fields, cause, stream):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.completions.create(**{"model": "best", "prompt": "a", "stream": stream} | fields)


def test_values_that_change_nothing_are_accepted(client):
    idle = {"frequency_penalty": 0, "logit_bias": {}, "best_of": 2, "suffix": None, "user": "u", "stop": None}
    assert len(client.completions.create(model="best", prompt="a", n=2, **idle).choices) == 2


def test_only_the_named_models_are_offered(client, finished_run):
    assert [each.id for each in client.models.list()] == ["best", "my/chat"]
    for name in "first-ar", finished_run.result["model"]:
        with pytest.raises(openai.NotFoundError, match="best"):
            client.completions.create(model=name, prompt="a")


@pytest.mark.parametrize(
    "path", ["/v1/models", "/metrics", "/tokenize", "/openapi.json", "/-/routes", "/health/", "/x"]
)
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer é"}, {"Authorization": KEY}])
def test_the_key_guards_every_route_but_health(address, path, headers):
    status, _, content = fetch(address + path, **headers)
    assert (status, json.loads(content)["error"]["code"]) == (401, "invalid_api_key")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{", {}, 400),
        (b"[" * 10**5, {}, 400),
        (b'{"model": "best", "prompt": "\\ud800"}', {}, 400),
        (b'{"model": "best", "temperature": NaN}', {}, 400),
        (b" " * (4 * MAX_BODY_BYTES), {}, 413),
        (b'{"model": "best"}', {"Host": "foreign.invalid"}, 400),
        (b'{"model": "best"}', {"Host": "localhost.foreign.invalid"}, 400),
        (b'{"model": "best"}', {"Origin": "http://foreign.invalid"}, 403),
    ],
    ids=["broken", "nested", "surrogate", "NaN", "huge", "foreign host", "lookalike host", "foreign page"],
)
def test_malformed_requests(address, body, headers, status):
    found, _, content = fetch(f"{address}/v1/completions", body, **AUTH, **headers)
    assert (found, set(json.loads(content)["error"])) == (status, {"message", "type", "param", "code"})


def test_schemathesis_finds_no_server_error(address, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"body.model" = "my/chat"\n')
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    options = ["--checks", "not_a_server_error", "--max-examples", "20", "--seed", "1", "--phases", "coverage,fuzzing"]
    before = fetch(f"{address}/metrics", **AUTH)[2]
    subprocess.run(
        [*command, f"{address}/openapi.json", "-H", f"Authorization: Bearer {KEY}", *options], cwd=tmp_path, check=True
    )

    def generated(page):
        return [line for line in page.splitlines() if line.startswith(b'card_generated_tokens_total{model="my/chat"')]

    assert generated(fetch(f"{address}/metrics", **AUTH)[2]) != generated(before)
