"""Template, prune, validate and gzip: `tuned` on orjson, jsonschema-rs and isal, or `plain` on json and jsonschema."""

import gc
import json
import sys
from functools import partial
from pathlib import Path

schema = json.loads(Path("case.json").read_text())
if sys.argv[1] == "tuned":
    import jsonschema_rs
    import orjson
    from isal import igzip

    gc.disable()
    loads, dumps = orjson.loads, partial(orjson.dumps, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE)
    is_valid, create = jsonschema_rs.validator_for(schema).is_valid, partial(igzip.open, compresslevel=1)
else:
    import gzip

    import jsonschema

    encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode
    loads, dumps = json.loads, lambda row: (encode(row) + "\n").encode()
    is_valid, create = jsonschema.Draft202012Validator(schema).is_valid, partial(gzip.open, compresslevel=6)


def resolved(node):
    return schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node


def pruner(node):
    """The schema is walked once, into closures."""
    properties = resolved(node)["properties"]
    keys = frozenset(properties)
    objects = [(key, pruner(part)) for key, part in properties.items() if "properties" in part]
    lists = [(key, pruner(part["items"])) for key, part in properties.items() if "items" in part]

    def prune(row):
        for key in row.keys() - keys:
            del row[key]
        for key, inner in objects:
            if type(row.get(key)) is dict:
                inner(row[key])
            else:
                row.pop(key, None)
        for key, inner in lists:
            if type(row.get(key)) is list:
                row[key] = [inner(item) for item in row[key] if type(item) is dict]
            else:
                row.pop(key, None)
        return row

    return prune


def main():
    prune = pruner(schema)
    with open("cases.ndjson", "rb") as source, create("out/cases.clean.case.json.gz", "wb") as target:
        while lines := source.readlines(1 << 20):
            kept = []
            for row in map(loads, lines):
                project = row["project"]
                row["project_id"] = project["project_id"]
                row["submitter_id"] = f"{project['program']}-{row['number']}"
                row["projects"] = [{"id": f"project/{project['project_id']}"}]
                row["type"] = "case"
                if is_valid(prune(row)):
                    kept.append(dumps(row))
            target.write(b"".join(kept))


main()
