"""Validates JSON against a schema, which is the first line of the input.

Each further line is a document, and gets a line in reply: its fault, or nothing.
"""

import json
import sys

from jsonschema import Draft202012Validator, exceptions


def main() -> None:
    schema = json.loads(sys.stdin.readline())
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    for line in sys.stdin:
        fault = exceptions.best_match(validator.iter_errors(json.loads(line)))
        reply = f"{list(fault.absolute_path)}: {fault.message[-500:]!r}" if fault else ""
        print(reply, flush=True)


main()
