"""The public interface of an installation as plain data, and what a later one has broken of it."""

import json
import re
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

from tests.promises.installation import run

RELEASES = Path(__file__).with_name("releases")
_CONFIG_TABLES = ("", "slurm.", "quota.default.")
_ANY_WORD = '"word"'
_CONFIG_VALUES = (
    *("1", "0.5", "true", '["word"]', '"8G"', '"50%"', '"30s"', '"unlimited"', '"spread"', '"binpack"'),
    *('"auto"', '"nvidia"', '"amd"', '"none"', '"sim:2x24G"'),
)
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


@dataclass
class Interface:
    """Each part maps a name, such as `gpuqueue add --gpus`, to facts about it."""

    offers: dict = field(default_factory=dict)  # a later version may add facts, and must keep these
    limits: dict = field(default_factory=dict)  # it may drop facts, and must add none: a required field, say
    bounds: dict = field(default_factory=dict)  # on the values of a request; it may only loosen them

    def offer(self, name, *facts):
        self.offers[name] = sorted({*self.offers.get(name, ()), *facts})

    def limit(self, name, *facts):
        self.limits[name] = sorted({*self.limits.get(name, ()), *facts})

    @classmethod
    def load(cls, path):
        return cls(**json.loads(path.read_text()))

    def save(self, path):
        """With a line for each name, so that two releases can be compared with diff."""
        parts = []
        for part, names in vars(self).items():
            lines = [f"{json.dumps(name)}: {json.dumps(names[name])}" for name in sorted(names)]
            parts.append(f'"{part}": {{\n' + ",\n".join(lines) + "\n}")
        path.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def breaks(old, new):
    """A sentence for each change that could stop a program written for `old`."""
    found = []
    for name, facts in old.offers.items():
        if name not in new.offers:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} has lost: {fact}" for fact in facts if fact not in new.offers[name]]
    for name, facts in old.limits.items():
        if name not in new.limits:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} now includes: {fact}" for fact in new.limits[name] if fact not in facts]
    for name, bounds in old.bounds.items():
        for kind, value in new.bounds.get(name, {}).items():
            sign = 1 if kind in _LOWER_BOUNDS else -1
            if kind not in bounds or sign * value > sign * bounds[kind]:
                found.append(f"{name} has a tighter {kind}: {value}")
    return found


def describe(queue, python, source):
    """`queue` is new and has its daemon running, `python` is of the same installation, and `source` its files."""
    interface = Interface()
    describe_code(interface, python)
    describe_routes(interface, queue.api("GET", "/openapi.json"))
    describe_job_files(interface, json.loads((source / "docs/jobfile.schema.json").read_text()))
    _describe_a_run(interface, queue)
    _describe_config(interface, queue)
    return interface


def describe_code(interface, python, prelude=""):
    """`prelude` is Python that runs first."""
    script = Path(__file__).with_name("introspect.py")
    code = f"{prelude}\nimport runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    found = json.loads(run(python, "-I", "-c", code, cwd=tempfile.gettempdir()))
    # The other shells come and go with the version of shtab.
    completion = found["offers"].get("gpuqueue completion argument 1", [])
    completion[:] = [fact for fact in completion if not re.fullmatch("choice (?!bash|zsh).*", fact)]
    for name, facts in found["offers"].items():
        interface.offer(name, *facts)
    for name, facts in found["limits"].items():
        interface.limit(name, *facts)


def describe_routes(interface, document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            interface.offer(route, f"operationId {operation['operationId']}")
            interface.limit(f"{route}: required")
            for parameter in operation.get("parameters", ()):
                name = f"{parameter['in']} {parameter['name']}"
                _describe_input(interface, f"{route} {name}", parameter["schema"], document)
                if parameter.get("required"):
                    interface.limit(f"{route}: required", name)
            body = operation.get("requestBody", {})
            if body.get("required"):
                interface.limit(f"{route}: required", "body")
            for content in body.get("content", {}).values():
                _describe_input(interface, f"{route} body", content["schema"], document)
            for status, response in operation["responses"].items():
                name = f"{route} answer {status}" if status.isdigit() else f"any route's answer {status}"
                interface.offer(name, *response.get("content", ()))
                for content in response.get("content", {}).values():
                    _describe_output(interface, name, content["schema"], document)


def describe_job_files(interface, schema):
    _describe_input(interface, "YAML", schema, schema)


def _alternatives(schema, document):
    """The plain schemas that this one allows. Their own names in the document are no part of the interface."""
    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        return _alternatives(target, document)
    choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if not choices:
        return [schema]
    return [plain for choice in choices for plain in _alternatives(choice, document)]


def _children(name, schema):
    children = {f"{name}.{key}": child for key, child in schema.get("properties", {}).items()}
    children |= {f"{name}./{key}/": child for key, child in schema.get("patternProperties", {}).items()}
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*"), ("propertyNames", ".(key)")):
        if isinstance(schema.get(key), dict):
            children[name + suffix] = schema[key]
    return children.items()


def _types(schema):
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else types


def _values(schema):
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [f"value {json.dumps(value)}" for value in values]


def _describe_input(interface, name, schema, document):
    if schema.get("default") is not None:
        interface.offer(name, f"default {json.dumps(schema['default'])}")
    for plain in _alternatives(schema, document):
        interface.offer(name, *_types(plain), *_values(plain))
        for kind in _types(plain):
            if kind in ("integer", "number", "string", "array") and not name.startswith("YAML"):
                bounds = {key: plain[key] for key in _LOWER_BOUNDS + _UPPER_BOUNDS if key in plain}
                interface.bounds[f"{name} ({kind})"] = bounds
        if "properties" in plain:
            interface.limit(f"{name}: required", *plain.get("required", ()))
        for child_name, child in _children(name, plain):
            _describe_input(interface, child_name, child, document)


def _describe_output(interface, name, schema, document):
    for plain in _alternatives(schema, document):
        interface.limit(name, *_types(plain))
        if values := _values(plain):
            interface.offer(name, *values)
        for child_name, child in _children(name, plain):
            _describe_output(interface, child_name, child, document)


def _describe_a_run(interface, queue):
    """What no schema lists: the fields of events, a job's variables and the metrics."""
    http = HTTPConnection("gpuqueue")
    http.sock = queue.dial()
    with closing(http):
        http.request("GET", "/v1/events")
        with http.getresponse() as stream:
            for line in stream:
                label, _, text = line.decode().strip().partition(": ")
                if label == "event":
                    event = text
                if label != "data":
                    continue
                interface.offer(f"event {event}", *json.loads(text))
                if event == "hello":
                    [job] = queue.add("compgen -e", inherited_env={})
                if json.loads(text).get("state") in ("succeeded", "failed"):
                    break
    set_by_bash = {"PWD", "OLDPWD", "SHLVL", "_"}
    interface.offer("a job's variables", *set(queue.log(job).split()) - set_by_bash)
    metrics = queue.request("GET", "/metrics").content.decode()
    for name, labels in re.findall(r"^(gpuqueue_\w+)(.*)", metrics, re.MULTILINE):
        interface.offer(f"metric {name}", *re.findall(r'(\w+)="', labels))


def _describe_config(interface, queue):
    """The daemon lists a table's keys when it refuses an unknown one. Each key is then tried with sample values."""

    def reload(key, value):
        (queue.home / "config.toml").write_text(f"{key} = {value}\n")
        return queue.request("POST", "/v1/daemon/reload")

    for table in _CONFIG_TABLES:
        refusal = reload(f"{table}000", 0).json["detail"]
        listed = re.search(r"keys are ([\w, ]+)", refusal)
        assert listed, f"this refusal no longer lists the keys: {refusal}"
        for key in (table + name for name in listed[1].split(", ")):
            if reload(key, _ANY_WORD).status == 200:
                interface.offer(f"config {key}", _ANY_WORD)
                samples = ['["word"]']
            else:
                samples = _CONFIG_VALUES
            interface.offer(f"config {key}", *(each for each in samples if reload(key, each).status == 200))
