"""Calls to a server that speaks JSON over HTTP."""

import http.client
import json
from contextlib import closing
from typing import Any

from .jvm import TIMEOUT


class Refusal(ConnectionError):
    def __init__(self, request: str, status: int, text: str) -> None:
        super().__init__(f"{request}: {status} {text}")
        self.status = status


def call(address: str, method: str, path: str, body: object = None) -> Any:
    with closing(http.client.HTTPConnection(address, timeout=TIMEOUT)) as server:
        content = None if body is None else json.dumps(body)
        server.request(method, path, content, {"Content-Type": "application/json"})
        response = server.getresponse()
        text = response.read().decode()
    if response.status >= 300:
        raise Refusal(f"{method} {path}", response.status, text)
    return json.loads(text or "null")
