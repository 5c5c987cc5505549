"""Looking into a running endpoint."""

import json

import psutil
from prometheus_client.parser import text_string_to_metric_families

from flows.workspace import Workspace
from flows.workspace.registry import Promotion, Registry
from tests.commands import fetch, is_titled
from tests.models import endless_model


def figures(address, name, **labels):
    """One for each series of that name with these labels."""
    status, _, page = fetch(f"{address}/metrics")
    families = text_string_to_metric_families(page.decode()) if status == 200 else []
    samples = (sample for family in families for sample in family.samples)
    return [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]


def described(address, name="best"):
    return json.loads(fetch(f"{address}/v1/models/{name}")[2])


def engines_of(process):
    return [each for each in psutil.Process(process.pid).children(True) if is_titled(each, "serving.engine_process")]


def promote_endless(root, sharpness, damage=lambda folder: None):
    """A model of its own for each `sharpness`."""
    registry = Registry(Workspace(root))
    folder = registry.store(endless_model(root / f"made-{sharpness}", sharpness), {"mode": "single", "compile": False})
    damage(folder)
    registry.point("best", Promotion(folder.name, "study", 0, "corpus", "a test", "now"))
    return folder
