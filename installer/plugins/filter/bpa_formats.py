"""Values in the forms that kubeadm, containerd and systemd read."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


def flags(values: Mapping[str, Any]) -> list[dict[str, str]]:
    return [
        {"name": name, "value": value if isinstance(value, str) else json.dumps(value)}
        for name, value in values.items()
    ]


def named(names: list[str]) -> list[dict[str, str]]:
    return [{"name": name} for name in names]


def sources(folder: str, destination: str) -> list[dict[str, str]]:
    """A Python package as bpa_files takes it."""
    paths = sorted(Path(folder).rglob("*.py"))
    return [{"path": f"{destination}/{path.relative_to(folder)}", "content": path.read_text()} for path in paths]


def toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def toml_tables(values: Mapping[str, Any], path: str = "") -> str:
    plain = "".join(f"{toml(key)} = {toml(item)}\n" for key, item in values.items() if not isinstance(item, Mapping))
    text = f"\n[{path}]\n{plain}" if path and plain else plain
    for key, item in values.items():
        if isinstance(item, Mapping):
            text += toml_tables(item, f"{path}.{toml(key)}" if path else toml(key))
    return text


def registry_hosts(mirror: str) -> str:
    """containerd's hosts.toml for a registry that is replaced outright, so nothing falls back to the internet."""
    parts = urlsplit(mirror)
    prefix = parts.path.strip("/")
    prefix = prefix if prefix.partition("/")[0] == "v2" else f"v2/{prefix}".rstrip("/")
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{prefix}"
    host: dict[str, Any] = {"capabilities": ["pull", "resolve"], "override_path": True}
    if parts.username:
        login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        host["header"] = {"authorization": f"Basic {login}"}
    return toml_tables({"server": url, "override_path": True, "host": {url: host}})


def unit_environment(values: Mapping[str, str]) -> str:
    settings = (json.dumps(f"{name.upper()}={value}").replace("%", "%%") for name, value in values.items() if value)
    return "".join(f"Environment={setting}\n" for setting in settings)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            f"bpa_{function.__name__}": function
            for function in (flags, named, sources, toml_tables, registry_hosts, unit_environment)
        }
