import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import card
from tests.commands import serving


@pytest.fixture(scope="module")
def address(finished_run):
    with serving(["serve", "--workspace", finished_run.workspace], "/health") as (address, process):
        yield address
    assert process.returncode == 0


@pytest.fixture(scope="module")
def client(address):
    return openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def model(finished_run):
    return card.load(finished_run.result["model"])


def test_the_openai_client_gets_what_python_gives(client, model):
    reply = client.completions.create(model="best", prompt="def é", max_tokens=24, seed=1)
    expected = model.generate("def é", 24, seed=1, temperature=1.0)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (expected.text, expected.finish_reason)
    assert reply.usage.completion_tokens == expected.tokens
    assert reply.usage.prompt_tokens == 1 + len(model.tokenizer.encode("def é"))
    assert [each.id for each in client.models.list()] == ["best"]


def test_streamed_text_equals_unstreamed_text(client):
    request = {"model": "best", "prompt": ["a", "import"], "n": 2, "max_tokens": 100, "seed": 2, "stop": ["the"]}
    whole = client.completions.create(**request)
    *chunks, last = client.completions.create(**request, stream=True, stream_options={"include_usage": True})
    texts = [
        "".join(chunk.choices[0].text for chunk in chunks if chunk.choices[0].index == index) for index in range(4)
    ]
    assert texts == [choice.text for choice in whole.choices]
    assert len(set(texts)) == 4
    assert last.usage.total_tokens == whole.usage.total_tokens


def test_concurrent_requests_in_several_modes_do_not_disturb_each_other(client, model):
    modes = [{"mode": "single"}, {"mode": "exact"}, {"threshold": 0.1, "block_size": 4}] * 5

    def text(seed):
        return client.completions.create(model="best", prompt="x", seed=seed, extra_body=modes[seed]).choices[0].text

    with ThreadPoolExecutor(15) as pool:
        texts = list(pool.map(text, range(15)))
    assert texts == [
        model.generate("x", 16, seed=seed, temperature=1.0, **mode).text for seed, mode in enumerate(modes)
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": "é " * 500}, "context"),
        ({"temperature": -1}, "temperature"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"logprobs": 1}, "logprobs"),
        ({"suffix": "x"}, "suffix"),
        ({"prompt": ["a"] * 9, "n": 8}, "64"),
        ({"stop": [""]}, "stop"),
        ({"extra_body": {"mode": "fast"}}, "one of"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.completions.create(**{"model": "best", "prompt": "a"} | fields)


def test_only_the_served_model_is_offered(client):
    with pytest.raises(openai.NotFoundError, match="best"):
        client.completions.create(model="first-ar", prompt="a")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{", {}, 400),
        (b'{"model": "best", "prompt": "\\ud800"}', {}, 400),
        (json.dumps({"model": "best", "prompt": "a" * 2**20}).encode(), {}, 413),
        (b'{"model": "best"}', {"Host": "foreign.invalid"}, 400),
    ],
    ids=["broken", "surrogate", "huge", "foreign host"],
)
def test_malformed_requests(address, body, headers, status):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(urllib.request.Request(f"{address}/v1/completions", body, headers))
    assert refusal.value.code == status
