"""Overload with faults in the middle, and a Serve config file on a cluster."""

import asyncio
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from tests.commands import can_isolate, eventually, is_titled, isolated, serving
from tests.flows.serving.endpoint import engines_of, figures, promote_endless

ROOT = Path(__file__).parents[3]
REQUESTS, REPLICAS, PLACES = 2000, 2, 16


async def outcome_of(session, address, number):
    body = {
        "model": "best",
        "prompt": "a" * (number % 50),
        "max_tokens": 12,
        "temperature": 0,
        "stream": number % 2 > 0,
    }
    async with session.post(f"{address}/v1/completions", json=body) as reply:
        if reply.status != 200:
            await asyncio.sleep(int(reply.headers["retry-after"]))
            return f"{reply.status} {(await reply.json())['error']['code']}"
        try:
            content = await reply.read()
        except aiohttp.ClientPayloadError:
            return "broken"
    assert content.endswith(b"data: [DONE]\n\n") == body["stream"]
    assert b'"finish_reason":"length"' in content
    return re.search(rb"fp_\w+", content)[0].decode()


def test_four_times_capacity_with_a_promotion_and_a_killed_replica(finished_run, tmp_path):
    promote_endless(tmp_path, 2.0)
    words = ["serve", f"serve.replicas={REPLICAS}", "serve.batch_size=8", "serve.queue=8", "--workspace", tmp_path]
    with serving(words, "/health") as (address, process):
        eventually(lambda: len(figures(address, "card_model_info")) == REPLICAS)
        doomed, survivor = engines_of(process)
        proxy = next(each for each in psutil.Process(process.pid).children(True) if is_titled(each, "ProxyActor"))
        outcomes, megabytes, numbers = Counter(), [], iter(range(REQUESTS))
        events = {600: lambda: promote_endless(tmp_path, 3.0), 1000: doomed.parent().kill}

        async def client(session):
            for number in numbers:
                events.get(number, lambda: None)()
                if number % 400 == 399:
                    megabytes.append(sum(each.memory_info().rss for each in (proxy, survivor, survivor.parent())) >> 20)
                outcomes.update([await outcome_of(session, address, number)])

        async def load():
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                await asyncio.gather(*(client(session) for _ in range(4 * REPLICAS * PLACES)))

        asyncio.run(load())
        print(json.dumps(outcomes), megabytes)
        answered = [key for key in outcomes if key.startswith("fp_")]
        assert (outcomes.total(), len(answered), outcomes["429 queue_full"] > 0) == (REQUESTS, 2, True)
        assert outcomes.keys() <= {*answered, "429 queue_full", "broken"}
        assert outcomes["broken"] <= PLACES
        assert megabytes[-1] < 1.1 * megabytes[1]
        eventually(lambda: figures(address, "card_running") == [0] * REPLICAS and len(engines_of(process)) == REPLICAS)


def test_the_documented_config_file_scales_out_on_two_nodes(finished_run, tmp_path):
    promote_endless(tmp_path, 2.0)
    (config,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)
    local = config.replace("/shared/workspace", str(tmp_path)).replace("0.0.0.0", "127.0.0.1")
    (tmp_path / "serve.yaml").write_text(local.replace("EveryNode", "HeadOnly").replace("cpus=4", "cpus=1"))
    script = """
import os, subprocess, sys, openai
from unittest.mock import patch
from flows import cluster
cluster.configure()
from ray._private.node import Node
from ray.cluster_utils import Cluster
from tests.commands import eventually, fetch, free_port
os.environ["CARD_API_KEY"], port = "k", free_port()
with open(sys.argv[1], "r+") as file:
    text = file.read().replace("8000", str(port)); file.seek(0); file.write(text)
with patch.object(Node, "start_api_server"):
    nodes = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False, "object_store_memory": 10**8})
    nodes.add_node(num_cpus=1, object_store_memory=10**8)
try:
    serve = [sys.executable, "-c", "from ray.serve.scripts import cli; cli()"]
    subprocess.run([*serve, "run", sys.argv[1], "--address", nodes.address, "--non-blocking"], check=True)
    address = f"http://127.0.0.1:{port}"
    eventually(lambda: fetch(f"{address}/health")[0] == 200)
    assert fetch(f"{address}/metrics")[0] == 401

    def replicas():
        return fetch(f"{address}/metrics", Authorization="Bearer k")[2].count(b"card_model_info{")

    assert replicas() == 1
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="k")
    request = {"model": "best", "prompt": "", "max_tokens": 30_000, "temperature": 0, "stream": True}
    streams = [client.completions.create(**request) for _ in range(24)]
    eventually(lambda: replicas() == 2)
finally:
    nodes.shutdown()
"""
    command = [sys.executable, "-c", script, tmp_path / "serve.yaml"]
    subprocess.run(isolated(command) if can_isolate() else command, check=True, cwd=ROOT)
