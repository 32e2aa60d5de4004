"""Checks the fake server's traffic against GitHub's OpenAPI description."""

import json
import re
from pathlib import Path

from openapi_schema_validator import OAS30Validator


def _pattern_of(template):
    with_slashes = re.sub(r"{path}|(?<=/git/ref/){ref}|(?<=/git/refs/){ref}", ".+", template)
    return re.compile(re.sub(r"{\w[\w-]*}", "[^/]+", with_slashes))


class Description:
    def __init__(self, path):
        self._document = json.loads(Path(path).read_text(encoding="utf-8"))
        # Literal segments before parameters, so that `issues/comments/1` is no issue's number.
        templates = sorted(self._document["paths"], key=lambda template: template.replace("{", "~"))
        self._routes = [(_pattern_of(template), template) for template in templates]

    def check(self, exchange, prefix=""):
        path = exchange.path.removeprefix(prefix)
        if path.startswith("/storage/") or path.endswith("/graphql"):
            return
        template = next((route for pattern, route in self._routes if pattern.fullmatch(path)), None)
        assert template, f"{path} is no route"
        operation = self._document["paths"][template][exchange.verb.lower()]
        parameters = {self._resolved(parameter)["name"] for parameter in operation.get("parameters", ())}
        assert set(exchange.query) <= parameters, exchange
        if exchange.body is not None:
            self._validate(exchange.body, operation["requestBody"], is_whole=True)
        if 200 <= exchange.status < 400:
            reply = self._resolved(operation["responses"][str(exchange.status)])
            if exchange.reply:
                self._validate(exchange.reply, reply, is_whole=False)

    def _validate(self, value, described, is_whole):
        schema = described["content"]["application/json"]["schema"]
        OAS30Validator(self._strict(schema, [value], is_whole)).validate(value)

    def _strict(self, schema, values, is_whole):
        """Return the part of `schema` that `values` reach, with unknown fields refused.

        The fake's replies hold only what the action reads, so they need not be whole.
        """
        schema = dict(self._resolved(schema))
        schema.pop("discriminator", None)
        if not is_whole:
            schema.pop("required", None)
        for key in ("oneOf", "anyOf", "allOf"):
            if key in schema:
                schema["anyOf"] = [self._strict(choice, values, is_whole) for choice in schema.pop(key)]
                if schema.get("nullable"):
                    schema["anyOf"].append({"enum": [None]})
        if "items" in schema:
            items = [item for value in values if isinstance(value, list) for item in value]
            schema["items"] = self._strict(schema["items"], items, is_whole)
        if "properties" in schema:
            objects = [value for value in values if isinstance(value, dict)]
            schema["additionalProperties"] = False
            schema["properties"] = {
                name: self._strict(field, found, is_whole)
                for name, field in schema["properties"].items()
                if (found := [value[name] for value in objects if name in value])
            }
        return schema

    def _resolved(self, node):
        while "$ref" in node:
            keys, node = node["$ref"].split("/")[1:], self._document
            for key in keys:
                node = node[key]
        return node
